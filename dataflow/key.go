package dataflow

import "math/bits"

// Target returns which of so many targets a key belongs to, from 0. The answer is the
// same in every process, on every platform and in every release, as saved state depends on it.
func Target[K ~string | ~[]byte](key K, targets int) int {
	hash := uint64(len(key))
	for ; len(key) >= 8; key = key[8:] {
		hash = mix(hash ^ (uint64(key[0]) | uint64(key[1])<<8 | uint64(key[2])<<16 | uint64(key[3])<<24 |
			uint64(key[4])<<32 | uint64(key[5])<<40 | uint64(key[6])<<48 | uint64(key[7])<<56))
	}
	var rest uint64
	for i := range len(key) {
		rest = rest<<8 | uint64(key[i])
	}
	target, _ := bits.Mul64(mix(hash^rest<<8), uint64(targets)) // as hash % targets, without a division
	return int(target)
}

// mix is the finaliser of SplitMix64.
func mix(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// Owns reports whether [Target] sends a key to this task, over an all-to-all edge.
func (t *Task) Owns[K ~string | ~[]byte](key K) bool { return Target(key, t.Parallelism) == t.Index }
