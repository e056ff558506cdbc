package restart

import "math"

// power returns x^n for x >= 1 and n >= 0. It works at twice the precision of a
// float64 and rounds once. math.Pow can be a bit off, which shows when a
// back-off is cut to whole milliseconds: 1 s × 2.4^3 would differ from Flink's.
func power(x float64, n int64) float64 {
	result, square := wide{high: 1}, wide{high: x}
	for ; n > 0; n >>= 1 {
		if n&1 == 1 {
			result = result.times(square)
		}
		square = square.times(square)
	}
	return result.high
}

// wide is the number high + low, where low is what rounding took from high.
type wide struct{ high, low float64 }

func (a wide) times(b wide) wide {
	product := float64(a.high * b.high) // The conversion keeps the compiler from fusing it.
	if math.IsInf(product, 1) {
		return wide{high: product}
	}
	lost := math.FMA(a.high, b.high, -product) + (a.high*b.low + a.low*b.high)
	high := product + lost
	return wide{high: high, low: lost - (high - product)}
}
