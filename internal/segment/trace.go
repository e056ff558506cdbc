package segment

import (
	"fmt"
	"runtime"
	"strings"
)

// Poison is the byte that fills a released segment in a build with invariants.
const Poison = 0xDB

func poison(data []byte) {
	data[0] = Poison
	for filled := 1; filled < len(data); filled *= 2 {
		copy(data[filled:], data[:filled])
	}
}

type stack [16]uintptr

func (s *Slot) traceTaker() {
	var callers stack
	runtime.Callers(3, callers[:])
	s.taker.Store(&callers)
}

// Taker returns the stack that last took the slot, or "" in a build without invariants.
func (s *Slot) Taker() string {
	callers := s.taker.Load()
	if callers == nil {
		return ""
	}
	var text strings.Builder
	frames := runtime.CallersFrames(callers[:])
	for frame, _ := frames.Next(); frame.PC != 0; frame, _ = frames.Next() {
		fmt.Fprintf(&text, "%s\n\t%s:%d\n", frame.Function, frame.File, frame.Line)
	}
	return text.String()
}
