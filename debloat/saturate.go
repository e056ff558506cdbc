package debloat

import "math"

// multiply returns a*b for factors of 0 or more, or math.MaxInt64 on overflow.
func multiply(a, b int64) int64 {
	if b > 0 && a > math.MaxInt64/b {
		return math.MaxInt64
	}
	return a * b
}

// truncate cuts x towards zero. Go leaves the result of converting too large a
// value to the platform; here it is math.MaxInt64.
func truncate(x float64) int64 {
	if x >= math.MaxInt64 {
		return math.MaxInt64
	}
	return int64(x)
}
