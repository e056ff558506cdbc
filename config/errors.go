package config

import (
	"fmt"
	"strconv"
	"strings"
)

// An Error is one mistake in a source. [Load] joins all that it finds, as
// [errors.Join] does.
type Error struct {
	// Source is the file's path, or the name given to [Reader] or [Map].
	Source string
	// Line counts from 1. It is 0 where there is none, as in a map.
	Line int
	// Key is spelt as in the source. It is empty if the whole source is at fault.
	Key string
	// Err is what is wrong. For a bad value it gives the value and what is expected.
	Err error
}

func (e *Error) Error() string {
	where := printable(e.Source)
	if e.Line > 0 {
		where += ":" + strconv.Itoa(e.Line)
	}
	if e.Key != "" {
		where += ": " + printable(clip(e.Key))
	}
	return where + ": " + e.Err.Error()
}

func (e *Error) Unwrap() error { return e.Err }

// badValue is the reason for refusing text, whose parser or range rule wants something else.
func badValue(text, want string) error {
	return fmt.Errorf("got %q, want %s", clip(text), want)
}

// clip keeps a message short whatever a source holds.
func clip(text string) string {
	const most = 120
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "..."
}

// printable quotes text that could break a line of a log, or hide in it.
func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
