package main

import (
	"encoding/json"
	"errors"
	"slices"
	"time"
)

// goal is the checkpoint time, in milliseconds, that counts as recovered.
const goal = 2000

type tick struct {
	Type       string  `json:"type"`
	At         int64   `json:"at"`
	Records    int64   `json:"records"`
	MaxAge     int64   `json:"maxAgeMs"`
	BufferSize []int   `json:"debloatedBufferSize"`
	Estimated  []int64 `json:"estimatedMs"`
}

type timing struct {
	Type       string `json:"type"`
	At         int64  `json:"at"`
	Duration   int64  `json:"durationMs"`
	StartDelay int64  `json:"startDelayMs"`
	Alignment  int64  `json:"alignmentMs"`
	Persisted  int64  `json:"persistedBytes"`
}

// A summary covers the checkpoints that ended in one phase. Its steady figures
// are medians over the later half of them, and -1 stands for none.
type summary struct {
	Type             string `json:"type"`
	Path             string `json:"path"`
	Mode             string `json:"mode"`
	Phase            string `json:"phase"`
	Checkpoints      int    `json:"checkpoints"`
	SteadyDuration   int64  `json:"steadyDurationMs"`
	SteadyStartDelay int64  `json:"steadyStartDelayMs"`
	SteadyPersisted  int64  `json:"steadyPersistedBytes"`
	WorstDuration    int64  `json:"worstDurationMs"`
	UnfinishedAfter  int64  `json:"unfinishedAfterMs"`
	// Settled runs from the start of the phase to the trigger of the first
	// checkpoint from which all meet the goal. It is 0 if all did.
	Settled int64 `json:"settledMs"`
}

func (s scenario) report(lines *json.Encoder, done []timing, unfinished time.Duration) error {
	fast := 0
	for _, c := range done {
		if err := lines.Encode(c); err != nil {
			return err
		}
		if c.At+c.Duration <= s.drop.Milliseconds() {
			fast++
		}
	}
	return errors.Join(
		lines.Encode(s.summarise("fast", 0, done[:fast], 0)),
		lines.Encode(s.summarise("slow", s.drop, done[fast:], unfinished)))
}

func (s scenario) summarise(phase string, from time.Duration, all []timing, unfinished time.Duration) summary {
	late := all[len(all)/2:]
	sum := summary{
		Type: "summary", Path: "local", Mode: s.mode, Phase: phase, Checkpoints: len(all),
		SteadyDuration:   median(late, func(c timing) int64 { return c.Duration }),
		SteadyStartDelay: median(late, func(c timing) int64 { return c.StartDelay }),
		SteadyPersisted:  median(late, func(c timing) int64 { return c.Persisted }),
		WorstDuration:    -1, UnfinishedAfter: unfinished.Milliseconds(), Settled: -1,
	}
	if s.remote {
		sum.Path = "remote"
	}
	for _, c := range all {
		sum.WorstDuration = max(sum.WorstDuration, c.Duration)
	}
	for i := len(all) - 1; i >= 0 && all[i].Duration <= goal && sum.UnfinishedAfter <= goal; i-- {
		if sum.Settled = all[i].At - from.Milliseconds(); i == 0 {
			sum.Settled = 0
		}
	}
	return sum
}

func median(checkpoints []timing, field func(timing) int64) int64 {
	if len(checkpoints) == 0 {
		return -1
	}
	var values []int64
	for _, c := range checkpoints {
		values = append(values, field(c))
	}
	slices.Sort(values)
	return values[len(values)/2]
}
