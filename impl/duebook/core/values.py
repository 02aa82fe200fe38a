"""The former home of `duebook.values`."""

from duebook.values import MAX_NAME as MAX_NAME
from duebook.values import MAX_NESTING as MAX_NESTING
from duebook.values import MAX_PROMPT as MAX_PROMPT
from duebook.values import MAX_RESULT_BYTES as MAX_RESULT_BYTES
from duebook.values import arguments_text as arguments_text
from duebook.values import choice as choice
from duebook.values import count as count
from duebook.values import name as name
from duebook.values import optional_name as optional_name
from duebook.values import queue_name as queue_name
