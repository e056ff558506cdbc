package failover

import "math/bits"

// bitset is a sparse set of numbers, 64 to a word. A plan uses it so that its
// cost does not depend on the size of the job.
type bitset map[int64]uint64

// claim adds the first run of absent numbers from lo up to hi, and returns it.
// The run is empty if none is absent.
func (b bitset) claim(lo, hi int64) interval[int64] {
	run := interval[int64]{lo, lo}
	for run.hi < hi {
		key, offset := run.hi>>6, run.hi&63
		word := b[key]
		if present := int64(bits.TrailingZeros64(^(word >> offset))); present > 0 {
			if run.hi > run.lo {
				break
			}
			run.hi += present
			run.lo = run.hi
			continue
		}
		absent := min(int64(bits.TrailingZeros64(word>>offset)), 64-offset, hi-run.hi)
		b[key] = word | (1<<absent-1)<<offset
		run.hi += absent
	}
	return run
}
