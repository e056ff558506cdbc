package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/headrace/headrace/debloat"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/internal/invalid"
	"github.com/headrace/headrace/overdraft"
	"github.com/headrace/headrace/pool"
)

// Ranges belong to the packages that use the settings, so the checks here put
// the values to those packages. Where one stops at its first error, each value
// is tried on its own, among defaults.

func (l *loader) checkSegmentSize() {
	if size := l.pool.SegmentSize; size < minSegmentSize || tryPool(int64(size), size) != nil {
		l.refuse(fmt.Sprintf("a power of two from %v to 1 gb", Size(minSegmentSize)), keySegment)
	}
}

// checkBudget blames the first of the keys that is given.
func (l *loader) checkBudget(keys ...string) {
	failure, refused := errors.AsType[*invalid.FieldError](tryPool(l.pool.Memory, l.pool.SegmentSize))
	if !refused || l.refused[keySegment] {
		return
	}
	err := fmt.Errorf("makes a budget of %v in segments of %v, want %s", Size(l.pool.Memory), Size(l.pool.SegmentSize), failure.Want)
	if at := slices.IndexFunc(keys, l.isGiven); at >= 0 {
		o := l.given[keys[at]]
		o.fail(fmt.Errorf("got %q, which %w", clip(o.text), err))
		return
	}
	l.unplaced = append(l.unplaced, &Error{Source: "Go's memory limit", Err: err})
}

func tryPool(memory int64, segmentSize int) error {
	config := pool.DefaultConfig()
	config.Memory, config.SegmentSize = memory, segmentSize
	budget, err := pool.NewGlobal(config)
	if err != nil {
		return err
	}
	return budget.Close()
}

func (l *loader) checkExchange() {
	x, usual := l.exchange, pool.DefaultSizing()
	for _, sizing := range []pool.Sizing{
		{PerChannel: x.Buffers.PerChannel, Floating: usual.Floating, RequiredMax: usual.RequiredMax},
		{PerChannel: usual.PerChannel, Floating: usual.Floating, RequiredMax: x.Buffers.RequiredMax},
		// A negative count is refused as 0 is, in words that hold for a gate.
		{PerChannel: usual.PerChannel, Floating: max(x.Buffers.Floating, 0), RequiredMax: usual.RequiredMax},
	} {
		_, err := sizing.Gate(1)
		l.report(err)
	}
	l.report(tryBacklog(x.MaxBuffersPerChannel))
	_, err := overdraft.New(x.Overdraft)
	l.report(err)
	_, err = debloat.New(x.Debloat, debloat.Input{SegmentSize: l.pool.SegmentSize, Channels: 1})
	l.report(err)
}

func tryBacklog(maxBuffersPerChannel int) error {
	budget, err := pool.NewGlobal(pool.DefaultConfig())
	if err != nil {
		return err
	}
	defer budget.Close()
	config := exchange.DefaultConfig()
	config.MaxBuffersPerChannel = maxBuffersPerChannel
	writer, err := exchange.NewWriter(budget, 1, config)
	if err == nil {
		writer.Close()
	}
	return err
}

// report turns a package's errors about its fields into errors about keys.
func (l *loader) report(err error) {
	var joined interface{ Unwrap() []error }
	if errors.As(err, &joined) {
		for _, err := range joined.Unwrap() {
			l.report(err)
		}
		return
	}
	if err == nil {
		return
	}
	failure, ok := errors.AsType[*invalid.FieldError](err)
	at := slices.IndexFunc(l.table, func(o option) bool { return ok && o.field != "" && strings.HasSuffix(failure.Field, o.field) })
	if at < 0 {
		l.unplaced = append(l.unplaced, &Error{Source: "settings", Err: err})
		return
	}
	want := strings.ReplaceAll(failure.Want, "MinBufferSize", keyMinSegment)
	switch key := l.table[at].key; {
	case failure.Value == time.Duration(0):
		l.refuse("1 ms or more", key) // Less has been cut to 0.
	case key == keyInitial:
		l.refuse(want, key, keyMaxBackoff)
	case key == keyStartSegment:
		l.refuse(want, key, keyMinSegment, keySegment)
	default:
		l.refuse(want, key)
	}
}

// refuse reports that key's value breaks a rule, which may involve other keys.
// If the value is the default, one of those takes the blame. If one has an error
// already, the rule cannot be judged.
func (l *loader) refuse(want, key string, others ...string) {
	if l.refused[key] || slices.ContainsFunc(others, func(other string) bool { return l.refused[other] }) {
		return
	}
	l.refused[key] = true
	if o, given := l.given[key]; given {
		o.fail(badValue(o.text, want))
		return
	}
	standing := l.table[slices.IndexFunc(l.table, func(o option) bool { return o.key == key })].get()
	o := l.given[others[slices.IndexFunc(others, l.isGiven)]] // The defaults alone break no rule.
	o.fail(fmt.Errorf("got %q, but %s is %s by default and must be %s", clip(o.text), key, standing, want))
}
