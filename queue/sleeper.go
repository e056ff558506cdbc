package queue

import (
	"context"

	"github.com/headrace/headrace/internal/signal"
)

// A sleeper is the place where one consumer waits. Any token may be stale.
//
// Waking from a select takes half as long again as waking from a receive. So once a
// sleeper sees a context for the second time, it has that context's end send a token.
type sleeper struct {
	wake   chan struct{} // has room for one token
	chosen bool          // it was woken for a record
	below  *sleeper      // in its stack

	done    <-chan struct{} // of the latest context
	unwatch func() bool     // or nil, if that is not watched
}

// wait returns at a token, or when ctx ends. Only the sleeper's consumer calls it.
func (s *sleeper) wait(ctx context.Context) {
	switch done := ctx.Done(); {
	case done != s.done:
		s.forget()
		s.done = done
		_ = signal.Wait(ctx, s.wake)
		return
	case done != nil && s.unwatch == nil:
		s.unwatch = context.AfterFunc(ctx, s.nudge)
	}
	if ctx.Err() == nil { // or its token may be gone already
		<-s.wake
	}
}

// nudge does nothing to a nil sleeper.
func (s *sleeper) nudge() {
	if s != nil {
		signal.Nudge(s.wake)
	}
}

func (s *sleeper) forget() {
	if s.unwatch != nil {
		s.unwatch()
		s.unwatch = nil
	}
}

// sleepers are the consumers that wait, under the producers' lock. While a record
// can be taken and one sleeps, one is waking.
type sleepers struct {
	asleep, spare *sleeper // stacks, as the latest has the warmest memory
	waking        bool
}

func (l *sleepers) add() (s *sleeper) {
	if s = l.spare; s == nil {
		s = &sleeper{wake: make(chan struct{}, 1)}
	}
	l.spare = s.below
	s.below, l.asleep = l.asleep, s
	return s
}

// choose returns the sleeper that the caller must nudge, or nil.
func (l *sleepers) choose() (s *sleeper) {
	if !l.waking && l.asleep != nil {
		s, l.asleep = l.asleep, l.asleep.below
		s.chosen, l.waking = true, true
	}
	return s
}

func (l *sleepers) remove(s *sleeper) {
	if s.chosen {
		s.chosen, l.waking = false, false
	} else {
		link := &l.asleep
		for *link != s {
			link = &(*link).below
		}
		*link = s.below
	}
	s.below, l.spare = l.spare, s
}

// dropSpares lets go of their contexts.
func (l *sleepers) dropSpares() {
	for ; l.spare != nil; l.spare = l.spare.below {
		l.spare.forget()
	}
}
