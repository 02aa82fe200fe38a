"""EXP-15: whatever is written to a parser, a tool, `add` or `edit`, only `duebook.Error` comes out, and quickly.

Each control takes one guard out of the product, and the fuzzing must notice.
"""

import argparse
import sys

from duebook_fuzz.faults.controls import PARSER_DEFECTS
from duebook_fuzz.faults.doors import DOORS
from duebook_fuzz.faults.parsers import fuzz_door
from duebook_fuzz.patching import patched

CONTROL_MUTATIONS = 5000


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tenth of the inputs")
    parser.add_argument("--seed", type=int, default=15)
    options = parser.parse_args()
    mutations, examples = (2000, 200) if options.quick else (20_000, 2000)
    passed = True
    for door in DOORS:
        found = fuzz_door(door, options.seed, mutations=mutations, examples=examples)
        print(
            f"{door}: {found.accepted:,} accepted, {found.refused:,} refused, "
            f"slowest {found.slowest_s * 1000:.0f} ms, {len(found.breaches)} breaches",
            flush=True,
        )
        for breach, value in found.breaches.items():
            print(f"  {breach}: {value}")
        passed &= not found.breaches and found.accepted > 0 and found.refused > 0
    for name, (door, defect) in PARSER_DEFECTS.items():
        with patched(defect.target, [defect]):
            breaches = fuzz_door(door, options.seed, mutations=CONTROL_MUTATIONS, examples=0).breaches
        print(f"Control, {name}: {'; '.join(breaches) or 'not noticed'}")
        passed &= bool(breaches)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
