"""The former home of `duebook.values`."""

from duebook.values import MAX_NAME as MAX_NAME
from duebook.values import MAX_PROMPT as MAX_PROMPT
from duebook.values import choice as choice
from duebook.values import count as count
from duebook.values import name as name
from duebook.values import optional_name as optional_name
from duebook.values import queue_name as queue_name

MAX_RESULT_BYTES = 1 << 20
