"""EXP-14: every acknowledged commit survives the failure of, or a power cut at, any write or sync.

The controls lower SQLite's `synchronous`, after which acknowledged commits must be seen to be lost.
"""

import argparse
import sys
from collections import Counter

from duebook_fuzz.faults.outages import outages


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="every sync, and every 20th write")
    parser.add_argument("--seed", type=int, default=14)
    options = parser.parse_args()
    stride = 20 if options.quick else 1
    tally = outages(options.seed, stride=stride)
    print(f"{len(tally.breaches)} breaches.")
    for name, count in sorted(tally.counts.items()):
        print(f"  {name}: {count:,}")
    for kind, detail in tally.breaches[:20]:
        print(f"{kind}: {detail}")
    passed = not tally.breaches
    for synchronous in ("NORMAL", "OFF"):
        control = outages(options.seed, stride=stride, failures=False, synchronous=synchronous)
        found = Counter(kind for kind, _ in control.breaches)
        print(f"Control, synchronous={synchronous}: {dict(found)} in {control.counts['cuts']:,} cuts")
        passed &= "lost" in found
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
