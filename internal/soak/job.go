package soak

import (
	"math/rand/v2"
	"time"

	"github.com/headrace/headrace/debloat"
	"github.com/headrace/headrace/exchange"
)

// A Placement says which channels of a job are remote.
type Placement int

// Mixed places each task at random, anew for each attempt.
const (
	Local Placement = iota
	Remote
	Mixed
)

// A Style is a way to take a checkpoint.
type Style int

// Only the first three give checkpoints that a job can restore.
const (
	Aligned Style = iota
	Unaligned
	Deadline   // aligned, and soon unaligned
	Counted    // thrown away once it reaches a sink
	Cancelled  // some sources cancel it
	Superseded // some sources miss it, and the next one follows
)

// A Fault is a way for an attempt to fail.
type Fault int

// FromOutside is reported to the supervisor, while the tasks go on.
const (
	Error Fault = iota
	Panic
	FromOutside
	Cut
)

// A Job is a chain of stages, each joined all to all to the next.
type Job struct {
	Seed uint64
	// Stages holds the number of tasks in each, from the sources to the sinks.
	Stages []int
	// Records is what the first source writes. Later ones write less, and any may
	// stop short when a checkpoint begins.
	Records   int
	Placement Placement
	// Styles are drawn from for each checkpoint. If it is empty, none is taken.
	Styles []Style
	// Faults has one entry for each of the first attempts.
	Faults []Fault
}

// RandomJob returns the job that a seed stands for.
func RandomJob(seed uint64) Job {
	random := rand.New(rand.NewPCG(seed, 0))
	job := Job{Seed: seed, Records: 300 + random.IntN(900), Placement: pick(random, Local, Remote, Mixed, Mixed)}
	for range 3 + random.IntN(2) {
		job.Stages = append(job.Stages, 1+random.IntN(3))
	}
	for range random.IntN(8) {
		job.Styles = append(job.Styles, pick(random, Aligned, Aligned, Unaligned, Unaligned, Deadline, Deadline, Counted, Cancelled, Superseded))
	}
	for range random.IntN(6) {
		job.Faults = append(job.Faults, pick(random, Error, Panic, FromOutside, Cut))
	}
	return job
}

// RandomConfig returns settings that are often much tighter than the defaults.
func RandomConfig(random *rand.Rand, segmentSize int) exchange.Config {
	config := exchange.DefaultConfig()
	config.Buffers.PerChannel = pick(random, 0, 0, 1, 2)
	config.Buffers.Floating = pick(random, 1, 2, 8)
	config.MaxBuffersPerChannel = pick(random, 1, 3, 10)
	config.Overdraft = pick(random, 0, 1, 5)
	config.FlushTimeout = pick(random, 0, 200*time.Microsecond, 100*time.Millisecond, exchange.NeverFlush)
	config.GrowBuffers = random.IntN(4) > 0
	config.Debloat.Enabled = random.IntN(2) == 0
	config.Debloat.Policy = pick[debloat.Policy](random, debloat.Adaptive{}, debloat.Adaptive{}, debloat.Classic{})
	config.Debloat.Target = pick(random, time.Millisecond, 5*time.Millisecond)
	config.Debloat.Period = time.Millisecond
	config.Debloat.MinBufferSize, config.Debloat.StartingBufferSize = segmentSize/8, segmentSize/2
	return config
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func upTo(random *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(limit)))
}

// A source's records are dealt out to keys. Those of one key are a stream, which
// keeps to one path and so must stay in order.
const keys = 16

func streamOf(source, seq int) int { return source*keys + seq%keys }

func (j Job) recordsOf(source int) int { return j.Records - source*j.Records/4 }

func (j Job) draw(purpose, n uint64) *rand.Rand { return rand.New(rand.NewPCG(j.Seed^purpose<<60, n)) }

// readsPieces holds for every attempt, as a task's state can have half a record.
func (j Job) readsPieces(task int) bool { return j.draw(1, uint64(task)).IntN(4) == 0 }

func (j Job) styleOf(barrier uint64) Style { return pick(j.draw(2, barrier), j.Styles...) }

func (j Job) barrierOf(id uint64) exchange.Barrier {
	barrier, random := exchange.Barrier{ID: id}, j.draw(3, id)
	switch j.styleOf(id) {
	case Unaligned:
		barrier.Mode = exchange.Unaligned
	case Deadline:
		barrier.Deadline = time.Now().Add(pick(random, 0, upTo(random, 200*time.Microsecond), upTo(random, 2*time.Millisecond)))
	case Counted:
		barrier.Mode = exchange.Counted
	case Cancelled, Superseded:
		barrier.Mode = pick(random, exchange.Aligned, exchange.Counted, exchange.Unaligned)
	}
	return barrier
}

// route returns the task of a stage that a stream goes to. One key goes to every sink.
func (j Job) route(stream, stage int) int {
	if stage == len(j.Stages)-1 && stream%keys == 0 {
		return exchange.All
	}
	return int(rand.NewPCG(j.Seed, uint64(stream<<8|stage)).Uint64() % uint64(j.Stages[stage]))
}
