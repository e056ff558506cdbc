// Package benthos adds the buffer "headrace" to Benthos and Redpanda Connect. It
// holds messages in memory, as the buffer "memory" does, but its limit counts all
// that a message keeps alive. Import the package for its effect:
//
//	import _ "github.com/headrace/headrace/adapters/benthos"
//
// Then name the buffer in a stream's file:
//
//	buffer:
//	  headrace:
//	    limit: 67108864
package benthos

import (
	"errors"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/headrace/headrace/internal/invalid"
	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/queue"
)

const (
	name = "headrace"

	limitField, maxBatchField, targetWaitField = "limit", "max_batch_bytes", "target_wait"

	smallestLimit = 64 << 10
	// queueOverhead is more than a queue adds to the size of a batch.
	queueOverhead = 256
	largestBatch  = 1 << 30
)

func init() { service.MustRegisterBatchBuffer(name, spec(), constructor(nil)) }

// Share has all headrace buffers of an environment draw on one budget, where each
// would otherwise have its own. A buffer's limit is then the most that it may take.
func Share(env *service.Environment, budget *pool.Global) error {
	return env.RegisterBatchBuffer(name, spec(), constructor(budget))
}

func spec() *service.ConfigSpec {
	return service.NewConfigSpec().
		Categories("Utility").
		Summary("Holds messages in memory, within a limit that counts their metadata and bookkeeping too.").
		Description("A batch is acknowledged to the input once it is in the buffer, so a crash loses it. "+
			"It stays there until the output has accepted it, and is delivered again if the output rejects it.").
		Fields(
			service.NewIntField(limitField).Default(int(pool.DefaultConfig().Memory)).
				Description("The memory, in bytes, at which the input has to wait."),
			service.NewIntField(maxBatchField).Optional().Advanced().
				Description("The memory of the largest batch. By default it is the limit, or what fits the headroom of a shared budget."),
			service.NewDurationField(targetWaitField).Optional().Example("500ms").
				Description("If set, the buffer holds only what the output takes in about this time."),
		)
}

func constructor(shared *pool.Global) service.BatchBufferConstructor {
	return func(parsed *service.ParsedConfig, resources *service.Resources) (service.BatchBuffer, error) {
		config, err := queueConfig(parsed)
		if err != nil {
			return nil, err
		}
		budget := shared
		if budget == nil {
			if budget, err = ownBudget(&config); err != nil {
				return nil, err
			}
		}
		q, err := queue.NewTyped(budget, config, batchSize)
		if err != nil {
			return nil, err
		}
		return &buffer{queue: q, log: resources.Logger()}, nil
	}
}

func queueConfig(parsed *service.ParsedConfig) (queue.Config, error) {
	config := queue.DefaultConfig()
	limit, err := parsed.FieldInt(limitField)
	if err != nil {
		return config, err
	}
	config.Max = int64(limit)
	var sizeErr, waitErr error
	if parsed.Contains(maxBatchField) {
		size, err := parsed.FieldInt(maxBatchField)
		config.MaxRecordSize = size
		sizeErr = errors.Join(err, invalid.Unless(size > 0 && size <= min(limit, largestBatch), maxBatchField, size, "1 to the limit, and at most 1 GiB"))
	}
	if config.Debloat.Enabled = parsed.Contains(targetWaitField); config.Debloat.Enabled {
		config.Debloat.Target, waitErr = parsed.FieldDuration(targetWaitField)
	}
	return config, errors.Join(invalid.Unless(limit >= smallestLimit, limitField, limit, "65536 or more"), sizeErr, waitErr)
}

// ownBudget returns a budget for one queue, which has no neighbours to leave room for.
func ownBudget(config *queue.Config) (*pool.Global, error) {
	own := pool.DefaultConfig()
	own.Memory, own.Headroom = config.Max-config.Max%int64(own.SegmentSize), 0
	config.Required = own.Memory
	config.MaxRecordSize = int(min(int64(config.MaxRecordSize), own.Memory-queueOverhead))
	return pool.NewGlobal(own)
}
