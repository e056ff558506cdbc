package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/restart"
)

// These tests do to the stream what an operator might. Each ends in the right totals or in a refusal.

var retentions = []jetstream.RetentionPolicy{jetstream.WorkQueuePolicy, jetstream.InterestPolicy, jetstream.LimitsPolicy}

// forEachRetention gives test a stream of each kind, with a consumer that an operator has made.
func forEachRetention(t *testing.T, test func(r *rig, config jetstream.StreamConfig)) {
	t.Parallel()
	for _, retention := range retentions {
		t.Run(retention.String(), func(t *testing.T) {
			r, config := newRig(t), jetstream.StreamConfig{Retention: retention}
			r.remakeStream(config)
			test(r, config)
		})
	}
}

func (r *rig) remakeStream(config jetstream.StreamConfig) {
	require.NoError(r, r.broker.client.DeleteStream(r.ctx, streamName))
	config.Name, config.Subjects = streamName, []string{"events.>"}
	_, err := r.broker.client.CreateStream(r.ctx, config)
	require.NoError(r, err)
	r.addConsumer(jetstream.ConsumerConfig{Durable: consumerName})
}

func (r *rig) addConsumer(config jetstream.ConsumerConfig) {
	_, err := r.broker.client.CreateOrUpdateConsumer(r.ctx, streamName, config)
	require.NoError(r, err)
}

func (r *rig) currentStream() jetstream.Stream {
	stream, err := r.broker.client.Stream(r.ctx, streamName)
	require.NoError(r, err)
	return stream
}

func (r *rig) streamInfo() *jetstream.StreamInfo { return r.currentStream().CachedInfo() }

func (r *rig) consumerInfo() *jetstream.ConsumerInfo {
	consumer, err := r.broker.client.Consumer(r.ctx, streamName, consumerName)
	require.NoError(r, err)
	return consumer.CachedInfo()
}

// during runs the service while script runs.
func (r *rig) during(script func(ended <-chan error)) {
	ctx, cancel := context.WithCancel(r.ctx)
	listener, ended := r.listen(), make(chan error, 1)
	r.service.report.totals = nil // as in a new process
	go func() {
		defer close(ended)
		ended <- r.service.run(ctx, listener)
	}()
	defer func() {
		cancel()
		if err := <-ended; !errors.Is(err, context.Canceled) {
			require.NoError(r, err, "the service ended by itself, and the script did not expect it")
		}
	}()
	script(ended)
}

// awaitCounted waits until all that was published is in a checkpoint, and is acknowledged.
func (r *rig) awaitCounted(ended <-chan error) {
	for end := r.streamInfo().State.LastSeq; r.service.report.read().messages() < r.sent.messages() || r.consumerInfo().AckFloor.Stream < end; {
		select {
		case err := <-ended:
			r.Fatal("the service ended: ", err)
		case <-time.After(10 * time.Millisecond):
		}
	}
	require.Equal(r, r.sent, r.service.report.read())
}

func (r *rig) countAll() {
	r.during(r.awaitCounted)
	require.Equal(r, r.sent, r.storedTotals())
}

func (r *rig) requireRefusal(cause string) {
	require.ErrorContains(r, r.service.run(r.ctx, r.listen()), cause)
	require.NoError(r, r.ctx.Err())
}

// publishUncounted publishes messages that the totals must not have.
func (r *rig) publishUncounted(messages int) {
	require.NoError(r, r.broker.publish(r.ctx, 0, messages, totals{}))
}

func TestBacklogSurvivesRestartsUnderEveryRetention(t *testing.T) {
	forEachRetention(t, func(r *rig, config jetstream.StreamConfig) {
		var processed atomic.Int64
		r.service.process = func(message) error {
			if n := processed.Add(1); n == 100 || n == 700 {
				return errors.New("simulated failure")
			}
			return nil
		}
		r.publish(0, 500)
		r.countAll()

		// Neither an update nor a restart makes it another stream.
		config.Name, config.Subjects = streamName, []string{"events.>", "more.>"}
		_, err := r.broker.client.UpdateStream(r.ctx, config)
		require.NoError(r, err)
		r.publish(500, 1000)
		require.NoError(r, r.broker.restart())
		r.countAll()
		require.Greater(r, processed.Load(), int64(1000))
	})
}

func TestStreamMadeAnewIsRefusedAndLeftWhole(t *testing.T) {
	forEachRetention(t, func(r *rig, config jetstream.StreamConfig) {
		r.publish(0, 300)
		r.countAll()
		r.remakeStream(config)
		r.sent = totals{}
		r.publish(300, 800)
		r.requireRefusal("made anew")
		r.useFolder(r.TempDir())
		r.countAll()
	})
}

func TestStreamMadeAnewUnderARunningService(t *testing.T) {
	forEachRetention(t, func(r *rig, config jetstream.StreamConfig) {
		r.publish(0, 300)
		r.countAll()
		r.during(func(ended <-chan error) {
			r.awaitSum(2, "headrace_checkpoint_completed_total")
			r.remakeStream(config)
			r.publishUncounted(500)
			require.ErrorContains(r, <-ended, "made anew")
		})
		require.EqualValues(r, 500, r.streamInfo().State.Msgs)
		require.Equal(r, r.sent, r.storedTotals())
	})
}

// The broker comes back from an older copy of its files, and gives old numbers to new messages.
func TestBrokerThatLostDataIsRefused(t *testing.T) {
	forEachRetention(t, func(r *rig, _ jetstream.StreamConfig) {
		files, backup := filepath.Join(r.broker.dir, "jetstream"), r.TempDir()
		replace := func(to, from string) {
			r.broker.stop()
			require.NoError(r, os.RemoveAll(to))
			require.NoError(r, os.CopyFS(to, os.DirFS(from)))
			require.NoError(r, r.broker.start())
		}
		r.publish(0, 100)
		replace(backup, files)
		r.publish(100, 300)
		r.countAll()
		replace(files, backup)
		r.requireRefusal("the stream ends at 100")

		r.publishUncounted(500)
		r.requireRefusal("message 101 is not the one that was counted")
		require.GreaterOrEqual(r, r.streamInfo().State.Msgs, uint64(500))
	})
}

// The consumer's state outlived the messages, so it has none to send again.
func TestReplacedMessageBehindTheConsumerIsRefused(t *testing.T) {
	r := newRig(t)
	r.remakeStream(jetstream.StreamConfig{})
	r.publish(0, 100)
	r.countAll()
	r.resume(parallelism, func(p *position) { p.Newest = p.Newest.Add(-time.Minute) })
	r.requireRefusal("message 100 is not the one that was counted")
}

func TestLostOrOlderCheckpointIsMadeUpForOrRefused(t *testing.T) {
	forEachRetention(t, func(r *rig, config jetstream.StreamConfig) {
		r.publish(0, 100)
		r.countAll()
		older := r.TempDir()
		require.NoError(r, os.CopyFS(older, os.DirFS(r.folder)))
		r.publish(100, 300)
		r.countAll()
		r.publish(300, 400)
		for gone, folder := range map[string]string{"messages 101 to 300 are gone": older, "messages 1 to 300 are gone": r.TempDir()} {
			r.useFolder(folder)
			if config.Retention == jetstream.LimitsPolicy { // which keeps what is acknowledged
				r.countAll()
			} else {
				r.requireRefusal(gone)
			}
		}
	})
}

func TestMessagesThatLeaveUncountedAreRefusedUntilWrittenOff(t *testing.T) {
	for name, c := range map[string]struct {
		config jetstream.StreamConfig
		lose   func(r *rig) // the messages 101 to 150
	}{
		"purged": {lose: func(r *rig) {
			r.publishUncounted(50)
			require.NoError(r, r.currentStream().Purge(r.ctx))
		}},
		"deleted behind others": {lose: func(r *rig) {
			r.publishUncounted(50)
			for sequence := range uint64(50) {
				require.NoError(r, r.currentStream().DeleteMsg(r.ctx, 101+sequence))
			}
		}},
		"over the limit": {jetstream.StreamConfig{MaxMsgs: 100}, func(r *rig) { r.publishUncounted(50) }},
		"without interest": {jetstream.StreamConfig{Retention: jetstream.InterestPolicy}, func(r *rig) {
			require.NoError(r, r.currentStream().DeleteConsumer(r.ctx, consumerName))
			r.publishUncounted(50)
			r.addConsumer(jetstream.ConsumerConfig{Durable: consumerName})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.remakeStream(c.config)
			r.publish(0, 100)
			r.countAll()
			c.lose(r)
			r.publish(150, 250)
			r.requireRefusal("messages 101 to 150 are gone")
			r.service.writtenOff = 149
			r.requireRefusal("set writtenOff to 150")
			r.service.writtenOff = 150
			r.countAll()
		})
	}
}

func TestPurgeThatNothingFollowsIsNoticed(t *testing.T) {
	r := newRig(t)
	r.publish(0, 100)
	r.addConsumer(jetstream.ConsumerConfig{Durable: consumerName})
	r.during(func(ended <-chan error) {
		r.awaitCounted(ended)
		_, err := r.currentStream().PauseConsumer(r.ctx, consumerName, time.Now().Add(time.Hour))
		require.NoError(t, err)
		r.publishUncounted(50)
		require.NoError(t, r.currentStream().Purge(r.ctx))
		require.ErrorContains(t, <-ended, "messages 101 to 150 are gone")
	})
}

func TestConsumerThatWouldLeaveMessagesOutIsMendedOrRefused(t *testing.T) {
	for name, c := range map[string]struct {
		consumer jetstream.ConsumerConfig
		refused  bool
	}{
		"filtered":     {jetstream.ConsumerConfig{FilterSubject: "events.1"}, false},
		"headers only": {jetstream.ConsumerConfig{HeadersOnly: true, MaxDeliver: 1, AckWait: time.Millisecond}, false},
		"only new":     {jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverNewPolicy}, true},
		"no acks":      {jetstream.ConsumerConfig{AckPolicy: jetstream.AckNonePolicy}, true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.remakeStream(jetstream.StreamConfig{})
			require.NoError(t, r.currentStream().DeleteConsumer(r.ctx, consumerName))
			r.publish(0, 300)
			c.consumer.Durable = consumerName
			r.addConsumer(c.consumer)
			if c.refused {
				r.requireRefusal("does not allow the consumer")
			} else {
				r.countAll()
			}
		})
	}
	t.Run("a rival on a work queue", func(t *testing.T) {
		r := newRig(t)
		r.addConsumer(jetstream.ConsumerConfig{Durable: "rival"})
		r.requireRefusal("does not allow the consumer")
	})
}

func TestDeliveryThatGoesAstrayIsFetchedAgain(t *testing.T) {
	r := newRig(t)
	stall := make(chan struct{})
	r.service.process = func(message) error { <-stall; return nil }
	r.publish(0, 3000)
	r.during(func(ended <-chan error) {
		func() {
			defer close(stall)
			r.awaitSum(0.1, "headrace_writer_backpressure_soft_seconds_total", "headrace_writer_backpressure_hard_seconds_total")
			consumer, err := r.currentStream().Consumer(r.ctx, consumerName)
			require.NoError(t, err)
			_, err = consumer.Next()
			require.NoError(t, err)
		}()
		r.awaitCounted(ended)
	})
}

func TestLongIntervalNeitherStallsNorRedelivers(t *testing.T) {
	const messages, limit = 2000, 200
	r := newRig(t)
	r.service.settings.CheckpointInterval, r.service.settings.Restart = time.Hour, restart.None{}
	r.remakeStream(jetstream.StreamConfig{Retention: jetstream.WorkQueuePolicy, ConsumerLimits: jetstream.StreamConsumerLimits{MaxAckPending: limit}})
	r.publish(0, messages)
	r.start()
	r.awaitSum(messages, "headrace_writer_records_total")
	info := r.consumerInfo()
	require.EqualValues(t, messages, info.Delivered.Consumer)
	require.Greater(t, info.Config.AckWait, time.Hour)
}
