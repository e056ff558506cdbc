package config

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/headrace/headrace/internal/invalid"
)

// Ranges belong to the packages that use the settings, whose Validate methods
// are asked. Only Flink's narrower ranges, and those that span two configs, are here.

const (
	minSegmentSize = 4 << 10

	segmentSizeField, memoryField = "pool.Config.SegmentSize", "pool.Config.Memory"
)

// resolvePool derives the budget, and checks the pool's settings with it.
func (l *loader) resolvePool() {
	budget, causes, derived := l.deriveBudget()
	if derived {
		l.pool.Memory = budget
	}
	faults := unjoin(l.pool.Validate())
	if l.pool.SegmentSize < minSegmentSize || slices.ContainsFunc(faults, func(err error) bool { return faultOf(err).Field == segmentSizeField }) {
		l.refuse(fmt.Sprintf("a power of two from %v to 1 gb", Size(minSegmentSize)), keySegment)
	}
	for _, err := range faults {
		if fault := faultOf(err); fault.Field != memoryField {
			l.report(err)
		} else if derived && !l.refused[keySegment] {
			l.blame(fmt.Errorf("makes a budget of %v in segments of %v, want %s", Size(budget), Size(l.pool.SegmentSize), fault.Want), causes...)
		}
	}
}

func (l *loader) checkExchange() {
	x := l.exchange
	if x.Buffers.Floating < 1 {
		l.refuse("1 or more", keyFloating)
	}
	if d := x.Debloat; d.StartingBufferSize < d.MinBufferSize || d.StartingBufferSize > l.pool.SegmentSize {
		l.refuse(fmt.Sprintf("%s (%d) to the segment size (%d)", keyMinSegment, d.MinBufferSize, l.pool.SegmentSize),
			keyStartSegment, l.option(keyStartSegment).related...)
	}
	x.Debloat.Enabled = true // Its ranges hold even if it is off.
	l.report(x.Validate())
}

// report turns a Validate method's errors about fields into errors about keys.
func (l *loader) report(joined error) {
	for _, err := range unjoin(joined) {
		fault := faultOf(err)
		switch at := slices.IndexFunc(l.table, func(o option) bool { return o.field != "" && o.field == fault.Field }); {
		case at < 0:
			l.unplaced = append(l.unplaced, &Error{Source: "settings", Err: err})
		case fault.Value == time.Duration(0):
			l.refuse("1 ms or more", l.table[at].key) // Less has been cut to 0.
		default:
			l.refuse(fault.Want, l.table[at].key, l.table[at].related...)
		}
	}
}

func unjoin(err error) (errs []error) {
	var joined interface{ Unwrap() []error }
	if errors.As(err, &joined) {
		for _, err := range joined.Unwrap() {
			errs = append(errs, unjoin(err)...)
		}
	} else if err != nil {
		errs = append(errs, err)
	}
	return errs
}

// faultOf returns the zero value for an error that is not about a field.
func faultOf(err error) invalid.FieldError {
	if fault, ok := errors.AsType[*invalid.FieldError](err); ok {
		return *fault
	}
	return invalid.FieldError{}
}

// refuse reports that key's value breaks a rule, which may involve other keys.
// If the value is the default, one of those takes the blame. If one has an error
// already, the rule cannot be judged.
func (l *loader) refuse(want, key string, others ...string) {
	if l.refused[key] || l.anyRefused(others...) {
		return
	}
	l.refused[key] = true
	if o, given := l.given[key]; given {
		o.fail(badValue(o.text, want))
		return
	}
	o := l.given[others[slices.IndexFunc(others, l.isGiven)]] // The defaults alone break no rule.
	o.fail(fmt.Errorf("got %q, but %s is %s by default and must be %s", clip(o.text), key, l.option(key).get(), want))
}

// blame reports what is wrong with the budget, at the first of the keys that is given.
func (l *loader) blame(err error, keys ...string) {
	if at := slices.IndexFunc(keys, l.isGiven); at >= 0 {
		o := l.given[keys[at]]
		o.fail(fmt.Errorf("got %q, which %w", clip(o.text), err))
		return
	}
	l.unplaced = append(l.unplaced, &Error{Source: "Go's memory limit", Err: err})
}

func (l *loader) option(key string) option {
	return l.table[slices.IndexFunc(l.table, func(o option) bool { return o.key == key })]
}
