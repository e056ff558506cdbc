package dataflow

import "time"

// A bottleneckFinder compares tasks' times with those of a little earlier. It has no lock or
// clock. Its older sample is at least a window old, or else is the start of the job.
type bottleneckFinder struct {
	older, newer []times // by task; nil stands for zeros
	newerAt      time.Time
}

type times struct{ busy, all time.Duration }

const bottleneckWindow = 5 * time.Second

// find returns the index of the bottleneck, if there is one.
func (f *bottleneckFinder) find(now time.Time, tasks []TaskStats) (bottleneck int, ok bool) {
	sample := make([]times, len(tasks))
	for i, t := range tasks {
		sample[i] = times{t.Busy, t.Busy + t.Idle + t.BackPressured}
	}
	if now.Sub(f.newerAt) >= bottleneckWindow {
		f.older, f.newer, f.newerAt = f.newer, sample, now
	}
	highest := 0.5
	for i, lately := range sample {
		if f.older != nil {
			lately = times{lately.busy - f.older[i].busy, lately.all - f.older[i].all}
		}
		if share := float64(lately.busy) / float64(max(lately.all, 1)); tasks[i].Running && share > highest {
			bottleneck, highest, ok = i, share, true
		}
	}
	return bottleneck, ok
}
