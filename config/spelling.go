package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
)

const (
	// maxSlips is the number of wrong letters up to which a key counts as a
	// misspelling of ours. No other key of Flink's comes that close.
	maxSlips = 2
	// longestKey is more than the length of any key of ours, however misspelt.
	longestKey = 128
)

// ourSections hold no other program's keys.
var ourSections = []string{"restart-strategy", "taskmanager.network.memory", "taskmanager.memory.network"}

// Within the sections of Flink's that we share, these words occur in our keys alone.
var (
	sharedSections = []string{"taskmanager", "jobmanager", "execution"}
	ourWords       = []string{
		"buffer-debloat", "buffer-timeout", "failover-strategy", "runtime-mode", "segment-size", "min-segment-size",
		"starting-segment-size", "buffers-per-channel", "floating-buffers-per-gate", "max-buffers-per-channel",
		"max-overdraft-buffers-per-gate",
	}
)

// A spelling is a key of ours, current or deprecated.
type spelling struct{ key, letters string }

var spellings = sync.OnceValue(func() (all []spelling) {
	for _, o := range new(values).options() {
		all = append(all, spelling{o.key, letters(o.key)})
		if o.deprecated != "" {
			all = append(all, spelling{o.deprecated, letters(o.deprecated)})
		}
	}
	return all
})

func isKnown(key string) bool {
	return slices.ContainsFunc(spellings(), func(s spelling) bool { return s.key == key })
}

// isMeantForUs reports whether a key is ours, or a mistake for one of ours.
func isMeantForUs(key string) bool {
	bare := letters(key)
	return misplaced(key) != "" || hasOurWord(key) || lostItsSection(key) ||
		slices.ContainsFunc(ourSections, func(section string) bool { return isAtOrUnder(key, section) }) ||
		slices.ContainsFunc(spellings(), func(s spelling) bool { return isAtOrUnder(key, s.key) || isWithin(maxSlips, bare, s.letters) })
}

// lostItsSection reports a strategy's parameter that is indented too little.
func lostItsSection(key string) bool {
	return strings.Contains(key, ".") && isKnown(restartPrefix+key)
}

func hasOurWord(key string) bool {
	if section, rest, _ := strings.Cut(key, "."); slices.Contains(sharedSections, section) {
		for word := range strings.SplitSeq(rest, ".") {
			if slices.Contains(ourWords, word) {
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
		if !isAtOrUnder(s.key, e.key) {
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
		d := distance(bare, s.letters)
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

// isWithin is distance(a, b) <= edits, at a cost fit for every key of a file.
func isWithin(edits int, a, b string) bool {
	if max(len(a)-len(b), len(b)-len(a)) > edits {
		return false
	}
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	if a == "" || b == "" {
		return true
	}
	return edits > 0 && (isWithin(edits-1, a[1:], b[1:]) || isWithin(edits-1, a[1:], b) || isWithin(edits-1, a, b[1:]))
}

// distance counts the bytes to insert, delete or change to turn a into b.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
