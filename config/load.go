package config

import (
	"cmp"
	"maps"
	"slices"
)

// Load returns the settings that the sources give, over the defaults. Where
// several set a key the last counts, so pass a cluster's before a job's.
//
// The error joins an [*Error] for every mistake, by source and line.
func Load(sources ...Source) (Settings, error) {
	v := defaultValues()
	l := loader{
		values: v, table: v.options(), sources: slices.Clone(sources),
		given: map[string]origin{}, refused: map[string]bool{}, skipped: map[string]bool{}, unused: map[string]bool{},
	}
	for i := range l.sources {
		l.apply(&l.sources[i])
	}
	var settings Settings
	if !slices.ContainsFunc(sources, func(s Source) bool { return s.unread }) {
		settings = l.resolve()
	}

	var errs []*Error
	for _, s := range l.sources {
		slices.SortStableFunc(s.errs, func(a, b *Error) int { return cmp.Compare(a.Line, b.Line) })
		errs = append(errs, s.errs...)
	}
	if errs = append(errs, l.unplaced...); len(errs) > 0 {
		return Settings{}, join(errs)
	}
	settings.Skipped, settings.Unused = slices.Sorted(maps.Keys(l.skipped)), slices.Sorted(maps.Keys(l.unused))
	return settings, nil
}

// loader is the state of one Load. Errors are added to its copies of the sources.
type loader struct {
	*values
	table    []option
	sources  []Source
	bounded  bool
	unplaced []*Error // errors that belong to no source

	given           map[string]origin // by current key: where the value in force is from
	refused         map[string]bool   // current keys with an error, whose values mean nothing
	skipped, unused map[string]bool
}

type origin struct {
	entry
	source *Source
}

func (o origin) fail(err error) { o.source.fail(o.line, o.key, err) }

// maxSuggestions bounds the searches for a nearest key, which cost far more than reading a line.
const maxSuggestions = 100

// apply lays one source over the values so far.
func (l *loader) apply(s *Source) {
	s.errs = slices.Clone(s.errs)
	l.bounded = l.bounded || s.bounded

	ours := map[string]entry{}
	for _, e := range s.entries {
		switch {
		case isKnown(e.key):
			ours[e.key] = e
		case !isMeantForUs(e.key):
			l.skipped[e.key] = true
			if err := swallowed(e); err != nil {
				s.fail(e.line, e.key, err)
			}
		case len(s.errs) < maxSuggestions:
			s.fail(e.line, e.key, explainUnknown(e.key))
		default:
			s.fail(e.line, e.key, errUnknownKey)
		}
	}

	for _, o := range l.table {
		var e entry
		found := false
		for _, name := range o.names() {
			if named, ok := ours[name]; ok && found {
				l.unused[name] = true
			} else if ok {
				e, found = named, true
			}
		}
		if !found || o.key == keyStrategy && fold(e.text) == fallback {
			continue
		}
		l.given[o.key] = origin{e, s}
		err := o.set(e.text)
		if l.refused[o.key] = err != nil; err != nil {
			l.given[o.key].fail(err)
		}
	}
}

func (l *loader) isGiven(key string) bool {
	_, given := l.given[key]
	return given
}

func (l *loader) anyRefused(keys ...string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return l.refused[key] })
}

// ignore notes that a key, if it is given, has no effect.
func (l *loader) ignore(key string) {
	if o, given := l.given[key]; given {
		l.unused[o.key] = true
	}
}
