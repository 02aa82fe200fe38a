from tasks.build_report import build_report

import duebook

daily_report = duebook.Cron("0 9 * * 1-5", task=build_report, arguments={"account_id": "a1"})
