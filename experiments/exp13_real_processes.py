"""EXP-13: workers, jobs and inbox clients lose nothing under kills, stops, clock steps, a full disk and a held lock.

The controls are workers and hosts with a defect each, which the checker must catch.
"""

import argparse
import sys
from collections import Counter

from duebook_fuzz.faults.isolation import what_is_missing
from duebook_fuzz.faults.storm import SIGNALS, storm

CONTROLS = {"unfenced": "stale", "settled_unrun": "lost"}
CONTROL_SIGNALS = 40


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="100 kills and stops, not 1,000")
    parser.add_argument("--seed", type=int, default=13)
    options = parser.parse_args()
    if missing := what_is_missing():
        sys.exit(missing)
    wanted = 100 if options.quick else 1000
    report = storm(options.seed, wanted)
    landed = sum(report.faults.get(fault, 0) for fault in SIGNALS)
    print(f"{landed:,} kills and stops, {len(report.breaches)} breaches.")
    for name, count in [*sorted(report.faults.items()), *sorted(report.facts.items())]:
        print(f"  {name}: {count:,}")
    for kind, detail in report.breaches[:20]:
        print(f"{kind}: {detail}")
    passed = landed >= wanted and not report.breaches
    for defect, expected in CONTROLS.items():
        found = Counter(kind for kind, _ in storm(options.seed, CONTROL_SIGNALS, defect).breaches)
        print(f"Control, {defect}: {dict(found)}", flush=True)
        passed &= expected in found
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
