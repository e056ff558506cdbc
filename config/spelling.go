package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode"
)

const (
	// maxSlips is the number of wrong letters up to which a key counts as a
	// misspelling of ours. No other key of Flink's comes that close.
	maxSlips = 2
	// longestKey is more than the length of any key of ours, however misspelt.
	longestKey = 128
)

// In Flink itself, ourSections hold only our keys. Its forks add to them.
var ourSections = []string{"restart-strategy", "taskmanager.network.memory", "taskmanager.memory.network"}

// Within the sections of Flink's that we share, ourNames occur in our keys alone.
var (
	sharedSections = []string{"taskmanager", "jobmanager", "execution"}
	ourNames       = []string{
		"buffer-debloat", "buffer-timeout", "failover-strategy", "runtime-mode", "segment-size", "min-segment-size",
		"starting-segment-size", "buffers-per-channel", "floating-buffers-per-gate", "max-buffers-per-channel",
		"max-overdraft-buffers-per-gate",
	}
)

// A spelling is a key of ours, current or deprecated.
type spelling struct {
	key, letters string
	deprecated   bool
}

var spellings = sync.OnceValue(func() (all []spelling) {
	for _, o := range new(values).options() {
		for _, name := range o.names() {
			all = append(all, spelling{name, letters(name), name != o.key})
		}
	}
	return all
})

// ourWords are those that our keys are made of, and the long forms of two.
var ourWords = sync.OnceValue(func() []string {
	all := []string{"minimum", "maximum"}
	for _, s := range spellings() {
		all = append(all, words(s.key)...)
	}
	return slices.Compact(slices.Sorted(slices.Values(all)))
})

func isKnown(key string) bool {
	return slices.ContainsFunc(spellings(), func(s spelling) bool { return s.key == key })
}

// isMeantForUs reports whether a key is ours, or a likely mistake for one of ours.
// One that stands among ours is a mistake unless it brings a word of its own, as
// the key of a fork or of a later Flink does.
func isMeantForUs(key string) bool {
	bare := letters(key)
	return misplaced(key) != "" || lostItsSection(key) ||
		slices.ContainsFunc(spellings(), func(s spelling) bool {
			return distance(bare, s.letters, maxSlips) <= maxSlips || abbreviates(key, s.key)
		}) ||
		standsAmongOurs(key) && !slices.ContainsFunc(words(key), isForeign)
}

// abbreviates reports a key that is ours with some words cut short.
func abbreviates(key, ours string) bool {
	return len(key) < len(ours) && strings.HasPrefix(ours, key[:min(len(key), 3)]) && slices.EqualFunc(words(key), words(ours), func(word, whole string) bool {
		return len(word) >= min(3, len(whole)) && strings.HasPrefix(whole, word)
	})
}

func standsAmongOurs(key string) bool {
	return hasOurName(key) ||
		slices.ContainsFunc(ourSections, func(section string) bool { return isAtOrUnder(key, section) }) ||
		slices.ContainsFunc(spellings(), func(s spelling) bool { return isAtOrUnder(key, s.key) })
}

// isForeign reports a word that is none of ours, not even cut short or misspelt.
func isForeign(word string) bool {
	if _, found := slices.BinarySearch(ourWords(), word); found {
		return false
	}
	return !slices.ContainsFunc(ourWords(), func(ours string) bool {
		slips := min((len(ours)-1)/3, maxSlips)
		return len(word) >= 3 && strings.HasPrefix(ours, word) || distance(word, ours, slips) <= slips
	})
}

// lostItsSection reports a strategy's parameter that is indented too little.
func lostItsSection(key string) bool {
	return strings.Contains(key, ".") && isKnown(restartPrefix+key)
}

func hasOurName(key string) bool {
	if section, rest, _ := strings.Cut(key, "."); slices.Contains(sharedSections, section) {
		for name := range strings.SplitSeq(rest, ".") {
			if slices.Contains(ourNames, name) {
				return true
			}
		}
	}
	return false
}

// swallowed reports an entry that has keys of ours in its value, as a missing
// space or a stray dash brings about, or that gives a value to a whole section.
func swallowed(e entry) error {
	if strings.HasSuffix(e.key, ".config.yaml") || strings.HasSuffix(e.key, ".flink-conf.yaml") {
		return errors.New("holds a whole file, as in a ConfigMap; load that file instead")
	}
	for _, s := range spellings() {
		if s.deprecated || !isAtOrUnder(s.key, e.key) { // state.backend, above one of those, is a key of Flink's
			continue
		}
		child, _, _ := strings.Cut(strings.TrimPrefix(s.key[len(e.key):], "."), ".")
		if strings.Contains(e.key, ".") || strings.Contains(e.text, child+":") || strings.Contains(e.text, child+".") {
			return fmt.Errorf(`has a value, want lines of "key: value" under it, as for %s`, s.key)
		}
	}
	return nil
}

func isAtOrUnder(key, parent string) bool {
	rest, ok := strings.CutPrefix(key, parent)
	return ok && (rest == "" || rest[0] == '.')
}

// misplaced returns the key of ours that key ends with, as when a whole manifest
// is loaded.
func misplaced(key string) string {
	for _, s := range spellings() {
		if parent, ok := strings.CutSuffix(key, s.key); ok && strings.HasSuffix(parent, ".") {
			return s.key
		}
	}
	return ""
}

var errUnknownKey = errors.New("unknown key")

// explainUnknown suggests what a key that is meant for us should have been.
func explainUnknown(key string) error {
	if ours := misplaced(key); ours != "" {
		return fmt.Errorf("%w; %s counts only at the top level", errUnknownKey, ours)
	}
	bare := letters(key)
	bare = bare[:min(len(bare), longestKey)]
	nearest, least := "", longestKey+1
	for _, s := range spellings() {
		d := distance(bare, s.letters, least)
		if strings.HasSuffix(s.key, "."+key) {
			d = 0 // It has lost its section.
		}
		if d < least {
			nearest, least = s.key, d
		}
	}
	return fmt.Errorf("%w; did you mean %s?", errUnknownKey, nearest)
}

// letters drops a key's case and punctuation.
func letters(key string) string {
	return strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || '0' <= r && r <= '9' {
			return r
		}
		return -1
	}, strings.ToLower(key))
}

// words parts a key at its punctuation and at the humps of camelCase, and drops its case.
func words(key string) []string {
	var parted strings.Builder
	previous := ' '
	for _, r := range key {
		if unicode.IsUpper(r) && unicode.IsLower(previous) {
			parted.WriteByte(' ')
		}
		parted.WriteRune(unicode.ToLower(r))
		previous = r
	}
	return strings.FieldsFunc(parted.String(), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
}

// distance counts the bytes to insert, delete or change to turn a into b. It
// stops at limit+1, which makes it cheap enough for every key of a file.
func distance(a, b string, limit int) int {
	if max(len(a)-len(b), len(b)-len(a)) > limit {
		return limit + 1
	}
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	// Only the cells within limit of the diagonal can hold limit or less.
	row := make([]int, 0, 64)
	for j := range len(b) + 1 {
		row = append(row, j)
	}
	for i := range len(a) {
		first := max(i-limit, 0)
		diagonal := row[first]
		row[first] = i + 1
		least := row[first]
		for j := first; j < min(i+limit+1, len(b)); j++ {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
			least = min(least, row[j+1])
		}
		if least > limit {
			return limit + 1
		}
	}
	return min(row[len(b)], limit+1)
}
