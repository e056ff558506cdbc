package benthos_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/trace"

	"github.com/headrace/headrace/adapters/benthos"
	"github.com/headrace/headrace/pool"
)

func sized(size int) func(int64) service.MessageBatch {
	body := make([]byte, size)
	return func(int64) service.MessageBatch { return one(service.NewMessage(body)) }
}

func discard(context.Context, service.MessageBatch) error { return nil }

func TestAStreamKeepsItsOrderAndDrains(t *testing.T) {
	var got, want []string
	r := rig{buffer: "headrace: {limit: 65536}", count: 3000}
	r.read = func(i int64) service.MessageBatch {
		want = append(want, fmt.Sprint(i))
		return one(service.NewMessage(fmt.Append(nil, i)))
	}
	r.write = func(_ context.Context, batch service.MessageBatch) error {
		body, err := batch[0].AsBytes()
		got = append(got, string(body))
		return err
	}
	r.run(t)
	assert.Equal(t, want, got)
	assert.Equal(t, r.count, r.acked.Load())
}

func TestMessagesKeepTheirMetadataTypesErrorsAndTraces(t *testing.T) {
	metadata := map[string]any{"text": "a", "empty": "", "offset": int64(7), "at": time.Unix(1, 2), "tags": []any{"b", 1.5}}
	document, failure := map[string]any{"at": time.Unix(3, 4), "raw": []byte{0xff}}, errors.New("bad")
	span := trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{2}})
	var got service.MessageBatch
	r := rig{buffer: "headrace: {}", count: 1}
	r.read = func(int64) service.MessageBatch {
		plain, structured := service.NewMessage([]byte("body")), service.NewMessage(nil)
		for key, value := range metadata {
			plain.MetaSetMut(key, value)
		}
		structured.SetStructured(document)
		structured.SetError(failure)
		return service.MessageBatch{plain, structured, service.NewMessage(nil).WithContext(trace.ContextWithSpanContext(t.Context(), span))}
	}
	r.write = func(_ context.Context, batch service.MessageBatch) error { got = batch; return nil }
	r.run(t)

	require.Len(t, got, 3)
	kept := map[string]any{}
	require.NoError(t, got[0].MetaWalkMut(func(key string, value any) error { kept[key] = value; return nil }))
	assert.Equal(t, metadata, kept)
	value, err := got[1].AsStructured()
	require.NoError(t, err)
	assert.Equal(t, document, value)
	assert.Equal(t, failure, got[1].GetError())
	assert.Equal(t, span.TraceID(), trace.SpanContextFromContext(got[2].Context()).TraceID())
}

func TestARejectedBatchComesAgainAsItWas(t *testing.T) {
	deliveries := map[string]int{}
	r := rig{buffer: "headrace: {}", count: 100, extra: `pipeline: {processors: [mutation: "root.hops = this.hops + 1\nmeta hops = @hops + 1"]}`}
	r.read = func(i int64) service.MessageBatch {
		m := service.NewMessage(nil)
		m.SetStructuredMut(map[string]any{"id": i, "hops": 0})
		m.MetaSetMut("hops", 0)
		return one(m)
	}
	r.write = func(_ context.Context, batch service.MessageBatch) error {
		body, _ := batch[0].AsBytes()
		hops, _ := batch[0].MetaGet("hops")
		key := string(body) + hops
		if deliveries[key]++; deliveries[key] < 3 {
			return errors.New("not now")
		}
		return nil
	}
	r.run(t)
	assert.Len(t, deliveries, 100)
	for id := range 100 {
		assert.Equal(t, 3, deliveries[fmt.Sprintf(`{"hops":1,"id":%d}1`, id)])
	}
}

func TestOnlyABatchOverTheLimitIsRejectedToTheInput(t *testing.T) {
	for buffer, largest := range map[string]int{"limit: 1000000": 950_000, "max_batch_bytes: 5000": 4000} {
		r := rig{buffer: "headrace: {" + buffer + "}", count: 4, write: discard}
		r.read = func(i int64) service.MessageBatch { return sized(largest + int(i/3)*largest/2)(i) }
		r.run(t)
		assert.Equal(t, []int64{3, 1}, []int64{r.acked.Load(), r.nacked.Load()}, buffer)
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for setting, want := range map[string]string{
		"limit: 0": "limit", "max_batch_bytes: -1": "max_batch_bytes", "max_batch_bytes: 100000000": "max_batch_bytes", "target_wait: 0s": "Target",
	} {
		r := rig{buffer: "headrace: {" + setting + "}"}
		assert.ErrorContains(t, r.build(t).Run(t.Context()), want)
	}
}

func TestTargetWaitLimitsTheBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var written, backlog int64
		r := rig{buffer: "headrace: {target_wait: 1s}", count: 3000, read: sized(1000)}
		r.write = func(context.Context, service.MessageBatch) error {
			time.Sleep(10 * time.Millisecond)
			written++
			backlog = max(backlog, r.acked.Load()-written)
			return nil
		}
		r.run(t)
		assert.InDelta(t, 100, backlog, 50)
	})
}

// whenFull runs the stream with an output that stands still until the input has to wait.
func (r *rig) whenFull(t *testing.T, look func()) {
	resume := make(chan struct{})
	r.write = func(context.Context, service.MessageBatch) error { <-resume; return nil }
	r.count = 1 << 40
	stream := r.build(t)
	go func() {
		synctest.Sleep(time.Second)
		look()
		r.next.Store(r.count)
		close(resume)
	}()
	require.NoError(t, stream.Run(t.Context()))
}

func TestBuffersCanShareABudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget, err := pool.NewGlobal(pool.DefaultConfig())
		require.NoError(t, err)
		r := rig{env: service.NewEnvironment(), buffer: "headrace: {limit: 1048576}", read: sized(1000)}
		require.NoError(t, benthos.Share(r.env, budget))
		r.whenFull(t, func() { assert.EqualValues(t, 1<<20, budget.Stats().Leased) })
		require.Zero(t, budget.Stats().Pools)
		require.NoError(t, budget.Close())
	})
}

func withMetadata(entries int) func(int64) service.MessageBatch {
	return func(i int64) service.MessageBatch {
		batch := sized(100)(i)
		for key := range entries {
			batch[0].MetaSetMut("header_"+strconv.Itoa(key), strconv.FormatInt(i, 2))
		}
		return batch
	}
}

func parsed(i int64) service.MessageBatch {
	m := service.NewMessage(fmt.Appendf(nil, `{"id":%d,"user":{"name":"someone","tags":["a","b",1.5]},"ok":true}`, i))
	_, _ = m.AsStructured()
	return one(m)
}

// heapWhenFull returns the growth of the live heap as a multiple of the limit.
func heapWhenFull(t *testing.T, buffer string, limit int, read func(int64) service.MessageBatch) (ratio float64) {
	synctest.Test(t, func(t *testing.T) {
		r := rig{buffer: fmt.Sprintf("%s: {limit: %d}", buffer, limit), read: read}
		before := liveHeap()
		r.whenFull(t, func() { ratio = float64(liveHeap()-before) / float64(limit) })
	})
	return ratio
}

func TestTheLiveHeapKeepsToTheLimit(t *testing.T) {
	for _, load := range []struct {
		name  string
		limit int
		read  func(int64) service.MessageBatch
	}{
		{"100B", 8 << 20, sized(100)}, {"10KB", 8 << 20, sized(10_000)}, {"1MB", 64 << 20, sized(1_000_000)},
		{"1 header", 8 << 20, withMetadata(1)}, {"15 headers", 8 << 20, withMetadata(15)}, {"parsed", 8 << 20, parsed},
	} {
		t.Run(load.name, func(t *testing.T) {
			ratio := heapWhenFull(t, "headrace", load.limit, load.read)
			t.Logf("%.2f times the limit", ratio)
			assert.InDelta(t, 0.95, ratio, 0.2)
		})
	}
}

// This is what the buffer is for, and shows that the test above can fail.
func TestTheMemoryBufferDoesNot(t *testing.T) {
	ratio := heapWhenFull(t, "memory", 2<<20, sized(100))
	t.Logf("%.2f times the limit", ratio)
	assert.Greater(t, ratio, 2.0)
}
