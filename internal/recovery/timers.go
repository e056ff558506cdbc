package recovery

import (
	"container/heap"
	"time"
)

// A timer is a wait of the machine's.
type timer struct {
	at     time.Time
	place  int // in the heap, from 1; 0 once it has expired or been stopped
	expire func()
}

// timers is a heap of the timers that are set, the earliest first.
type timers []*timer

func (h *timers) set(at time.Time, expire func()) *timer {
	t := &timer{at: at, expire: expire}
	heap.Push(h, t)
	return t
}

func (h *timers) stop(t *timer) {
	if t != nil && t.place > 0 {
		heap.Remove(h, t.place-1)
	}
}

func (h *timers) next() (_ time.Time, ok bool) {
	if len(*h) == 0 {
		return time.Time{}, false
	}
	return (*h)[0].at, true
}

func (h *timers) fire(now time.Time) {
	for len(*h) > 0 && !(*h)[0].at.After(now) {
		heap.Pop(h).(*timer).expire()
	}
}

func (h *timers) Len() int           { return len(*h) }
func (h *timers) Less(i, j int) bool { return (*h)[i].at.Before((*h)[j].at) }

func (h *timers) Swap(i, j int) {
	s := *h
	s[i], s[j] = s[j], s[i]
	s[i].place, s[j].place = i+1, j+1
}

func (h *timers) Push(t any) {
	*h = append(*h, t.(*timer))
	t.(*timer).place = len(*h)
}

func (h *timers) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h, t.place = nil, (*h)[:last], 0
	return t
}
