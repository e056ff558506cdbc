package config

import (
	"fmt"
	"math"
	"runtime/debug"
	"slices"
	"strconv"

	"github.com/headrace/headrace/pool"
)

// A layout is how Flink divides the memory of a process. The network's part is
// our budget, and the others matter only as far as they size it.
//
//	process = metaspace + overhead + total
//	total   = heap + offHeap + frameworkHeap + frameworkOffHeap + managed + network
type layout struct {
	process, metaspace, total                               int64
	heap, offHeap, frameworkHeap, frameworkOffHeap, managed int64
	managedFraction                                         float64
	overhead, network                                       portion
}

func defaultLayout() layout {
	const tenth = float64(float32(0.1)) // Flink's fractions have 32 bits.
	return layout{
		metaspace: 256 << 20, frameworkHeap: 128 << 20, frameworkOffHeap: 128 << 20, managedFraction: float64(float32(0.4)),
		overhead: portion{tenth, 192 << 20, 1 << 30},
		network:  portion{tenth, pool.DefaultConfig().Memory, math.MaxInt64},
	}
}

// A portion is a fraction of a whole, within bounds.
type portion struct {
	fraction float64
	min, max int64
}

func (p portion) of(whole int64) int64 { return min(max(times(whole, p.fraction), p.min), p.max) }

// beside returns the portion of a whole that consists of it and rest.
func (p portion) beside(rest int64) int64 {
	p.fraction /= 1 - p.fraction
	return p.of(rest)
}

// times multiplies by the factor's decimal digits, as Flink does, and not by its exact value. It saturates.
func times(size int64, factor float64) int64 {
	if product := scaled(strconv.FormatFloat(factor, 'f', -1, 64), size); product.IsInt64() {
		return product.Int64()
	}
	return math.MaxInt64
}

// sum saturates.
func sum(sizes ...int64) (total int64) {
	for _, size := range sizes {
		total += min(size, math.MaxInt64-total)
	}
	return total
}

// A derivation finds the budget. It notes the keys that it reads: only their
// ranges count, and if one of them has an error, the result means nothing.
type derivation struct {
	*loader
	read []string
}

// deriveBudget also returns the keys to blame if the budget is of no use.
func (l *loader) deriveBudget() (budget int64, causes []string, ok bool) {
	d := derivation{loader: l}
	budget = d.budget()
	for _, o := range l.memory.options() {
		if !slices.Contains(d.read, o.key) {
			l.ignore(o.key)
		}
	}
	causes = []string{keyMaxMemory, keyTotal, keyProcess, keyHeap, keyFraction, keySegment, keyMinMemory}
	if budget == l.memory.network.min {
		causes = []string{keyMinMemory, keySegment}
	}
	causes = slices.DeleteFunc(causes, func(key string) bool { return key != keySegment && !slices.Contains(d.read, key) })
	return budget, causes, d.isSound()
}

func (d *derivation) isSound() bool { return !d.anyRefused(d.read...) }

func (d *derivation) budget() int64 {
	network, hasHeap := d.memory.network, d.isGiven(keyHeap)
	d.readBounds(network, keyMinMemory, keyMaxMemory)
	d.checkFraction(&network.fraction, keyFraction) // which Flink does even if it has no use for it
	switch {
	case hasHeap && d.isGiven(keyManaged) && !d.isGiven(keyTotal):
		d.read = append(d.read, keyFraction)
		return network.beside(d.otherParts(0))
	case d.isGiven(keyTotal) || d.isGiven(keyProcess):
		total, totalKey := d.total()
		if hasHeap {
			return d.remainder(total, totalKey)
		}
		d.read = append(d.read, keyFraction)
		return network.of(total)
	}
	limit := debug.SetMemoryLimit(-1)
	if limit == math.MaxInt64 {
		return network.min
	}
	d.read = append(d.read, keyFraction)
	return network.of(limit)
}

// total returns the memory that the network has a part of, and the key that sets it.
func (d *derivation) total() (int64, string) {
	m := d.memory
	if d.isGiven(keyTotal) {
		d.read = append(d.read, keyTotal)
		return m.total, keyTotal
	}
	d.read = append(d.read, keyProcess, keyMetaspace)
	d.readBounds(m.overhead, keyMinOverhead, keyMaxOverhead)
	d.readFraction(&m.overhead.fraction, keyOverheadFraction)
	java := sum(m.metaspace, m.overhead.of(m.process))
	if java > m.process {
		d.fail(keyProcess, fmt.Errorf("is less than the %v that Flink sets aside for Java; raise it, or set %s instead", Size(java), keyTotal))
	}
	return max(m.process-java, 0), keyProcess
}

// otherParts returns the sum of all parts of the total but the network's.
func (d *derivation) otherParts(total int64) int64 {
	m := d.memory
	d.read = append(d.read, keyHeap, keyOffHeap, keyFrameworkHeap, keyFrameworkOffHeap, keyManaged)
	if !d.isGiven(keyManaged) {
		d.readFraction(&m.managedFraction, keyManagedFraction)
		m.managed = times(total, m.managedFraction)
	}
	return sum(m.heap, m.offHeap, m.frameworkHeap, m.frameworkOffHeap, m.managed)
}

// remainder returns what the other parts leave of the total. It cannot be moved into its bounds.
func (d *derivation) remainder(total int64, totalKey string) int64 {
	left, network := total-d.otherParts(total), d.memory.network
	contradiction := func(leaves string) {
		d.fail(keyHeap, fmt.Errorf("with %s leaves the budget %s; change one of them, or drop this key", totalKey, leaves))
	}
	switch {
	case left < 0:
		contradiction("nothing")
	case left < network.min:
		contradiction(fmt.Sprintf("%v, less than %s (%v)", Size(left), keyMinMemory, Size(network.min)))
	case left > network.max:
		contradiction(fmt.Sprintf("%v, more than %s (%v)", Size(left), keyMaxMemory, Size(network.max)))
	}
	return left
}

func (d *derivation) fail(key string, err error) {
	if d.isSound() {
		d.blame(err, key)
		d.refused[key] = true
	}
}

func (d *derivation) readBounds(p portion, minKey, maxKey string) {
	d.read = append(d.read, minKey, maxKey)
	if p.min > p.max {
		d.refuse(fmt.Sprintf("at least %s, which is %v", minKey, Size(p.min)), maxKey, minKey)
	}
}

func (d *derivation) readFraction(fraction *float64, key string) {
	d.read = append(d.read, key)
	d.checkFraction(fraction, key)
}

// checkFraction makes a fraction that it refuses 0, so that the arithmetic can go on.
func (d *derivation) checkFraction(fraction *float64, key string) {
	if *fraction < 0 || *fraction >= 1 {
		d.refuse("0 or more, and less than 1", key)
		*fraction = 0
	}
}
