package exchange

import (
	"github.com/headrace/headrace/internal/invalid"
	"github.com/headrace/headrace/pool"
)

// Memory is the part of a budget that some edges need, in bytes.
type Memory struct {
	// Required is the least with which they start and make progress.
	Required int64
	// Full gives every pool its optional buffers too. Overdraft comes on top.
	Full int64
}

// MemoryFor returns what a set of edges needs, before any of it is set up.
func MemoryFor(segmentSize int, config Config, edges ...Edge) (Memory, error) {
	if segmentSize < 1 {
		return Memory{}, invalid.Field("the segment size", segmentSize, "1 or more")
	}
	if err := config.Validate(); err != nil {
		return Memory{}, err
	}
	var buffers Memory
	for _, e := range edges {
		if err := e.validate(); err != nil {
			return Memory{}, err
		}
		tasks, shareOf := e.producers, func(p int) (pool.Share, error) { return config.Buffers.Output(count(e.Targets(p))) }
		if e.ends == receivingEnd {
			tasks, shareOf = e.consumers, func(c int) (pool.Share, error) {
				share, err := config.gateShare(count(e.Sources(c)))
				return share.Share, err
			}
		}
		for task := range tasks {
			share, err := shareOf(task)
			if err != nil {
				return Memory{}, err
			}
			buffers.Required += int64(share.Required)
			buffers.Full += int64(share.Max)
		}
	}
	return Memory{buffers.Required * int64(segmentSize), buffers.Full * int64(segmentSize)}, nil
}
