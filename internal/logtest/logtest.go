// Package logtest lets a test read what is logged to [slog.Default].
package logtest

import (
	"log/slog"
	"strings"
	"testing"
)

// Capture replaces the default logger until the test ends. It returns what is
// logged at any level, as text without times, to be read once nothing logs.
func Capture(t testing.TB) *strings.Builder {
	var out strings.Builder
	before := slog.Default()
	t.Cleanup(func() { slog.SetDefault(before) })
	slog.SetDefault(slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{
		Level: slog.LevelDebug,
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return a
		},
	})))
	return &out
}
