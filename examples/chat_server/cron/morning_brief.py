from tasks.brief import brief

import duebook

morning_brief = duebook.Cron("0 7 * * 1-5", task=brief, tz="Europe/London", principal="ann")
