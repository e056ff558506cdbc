package metrics

import (
	"fmt"
	"maps"
	"strconv"
	"sync"
	"sync/atomic"
	"unicode/utf8"
)

// Config sets up a [Registry]. Start from [DefaultConfig].
type Config struct {
	// MaxIndexes is how many of an edge's writers, of its gates, and of a job's
	// regions have series of their own. Those with a higher index are combined
	// under the label value "other". With 0 they all are.
	MaxIndexes int
}

// DefaultConfig gives the first 64 tasks or regions series of their own.
func DefaultConfig() Config { return Config{MaxIndexes: 64} }

// A Registry knows what to watch, and under which names. Its methods are safe
// for concurrent use. Those that take an object panic if it is nil or its task's
// index is negative.
//
// Any text is a name. One that is not valid UTF-8 is reported as a Go string
// literal. An object takes the place of the last one of its type and name, whose
// counts carry over.
type Registry struct {
	config   Config
	readings atomic.Int64 // counts the occasions on which objects must be read afresh

	mu     sync.Mutex // never held while an object is read
	groups map[groupKey]map[int]*tally
	parts  map[string]map[string]bool // the names that go with a name
}

// A groupKey names the series that differ only in their index.
type groupKey struct {
	family *family
	name   string
}

// NewRegistry returns a registry that watches nothing yet.
func NewRegistry(config Config) (*Registry, error) {
	if config.MaxIndexes < 0 {
		return nil, fmt.Errorf("metrics: Config.MaxIndexes is %d, want at least 0", config.MaxIndexes)
	}
	return &Registry{config: config, groups: map[groupKey]map[int]*tally{}, parts: map[string]map[string]bool{}}, nil
}

// Forget drops every series of a name that will not return, such as a peer that
// has left for good. If it does return, its counters start from 0.
func (r *Registry) Forget(name string) {
	name = labelValue(name)
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.groups, func(key groupKey, _ map[int]*tally) bool { return key.name == name || r.parts[name][key.name] })
	delete(r.parts, name)
}

func (r *Registry) addPart(name, part string) {
	name = labelValue(name)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.parts[name] == nil {
		r.parts[name] = map[string]bool{}
	}
	r.parts[name][labelValue(part)] = true
}

func (r *Registry) tally(f *family, name string, index int) *tally {
	key := groupKey{f, labelValue(name)}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.groups[key] == nil {
		r.groups[key] = map[int]*tally{}
	}
	if r.groups[key][index] == nil {
		r.groups[key][index] = &tally{family: f, index: index}
	}
	return r.groups[key][index]
}

// labelValue makes a name valid UTF-8, which both libraries insist on, and keeps
// different names different.
func labelValue(name string) string {
	if needsQuotes(name) {
		return strconv.Quote(name)
	}
	return name
}

// needsQuotes is also true of a valid name that looks like the literal of an invalid one.
func needsQuotes(name string) bool {
	for utf8.ValidString(name) {
		var err error
		if name, err = strconv.Unquote(name); err != nil {
			return false
		}
	}
	return true
}
