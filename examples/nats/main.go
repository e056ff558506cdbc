// Nats counts the messages of a NATS JetStream stream by subject, exactly once.
//
//	JetStream ──fetch──► source ──by subject──► count[4]
//	    ▲                  │
//	    └───acknowledge────┘ once a checkpoint is stored
//
// It starts a broker on 127.0.0.1, fills a stream, and works it off while a task
// fails and the broker restarts. Then it checks the counts.
//
// This file and broker.go put on the show. The other files are the service, which
// takes its settings from config.yaml.
//
// Usage, from the repository's root:
//
//	go -C examples/nats run . [-config FILE] [-messages N] [-port N]
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"maps"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/config"
)

func main() {
	file := flag.String("config", "config.yaml", "the settings, in Flink's keys")
	messages := flag.Int("messages", 30_000, "how many messages to count")
	port := flag.Int("port", 0, "the port of /metrics on 127.0.0.1 (default: any that is free)")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := demo(ctx, *file, *messages, *port, slog.Default())
	stop()
	if err != nil {
		log.Fatal("nats: ", err)
	}
}

func demo(ctx context.Context, file string, messages, port int, logger *slog.Logger) error {
	if messages < 1 {
		return fmt.Errorf("-messages is %d, want at least 1", messages)
	}
	settings, err := config.Load(config.File(file))
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return err
	}
	defer listener.Close()
	dir, err := os.MkdirTemp("", "nats")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	b, err := startBroker(ctx, dir)
	if err != nil {
		return err
	}
	defer b.stop()
	want := totals{}
	if err := b.publish(ctx, 0, messages, want); err != nil {
		return err
	}

	folder, err := checkpoint.OpenFolder(filepath.Join(dir, "checkpoints"))
	if err != nil {
		return err
	}
	defer folder.Close()

	var processed atomic.Int64
	s := &service{
		settings: settings, url: b.url(), store: folder, logger: logger,
		process: func(message) error {
			time.Sleep(time.Millisecond)
			if processed.Add(1) == int64(messages/3) {
				return errors.New("simulated crash")
			}
			return nil
		},
	}
	logger.Info("serving metrics", "url", fmt.Sprintf("http://%v/metrics", listener.Addr()))
	errDrained := errors.New("the stream is empty")
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.run(ctx, listener) })
	group.Go(func() error {
		if err := b.awaitBacklog(ctx, messages/3); err != nil {
			return err
		}
		logger.Info("restarting the broker")
		if err := b.restart(); err != nil {
			return err
		}
		if err := b.awaitBacklog(ctx, 0); err != nil {
			return err
		}
		s.report.await(ctx, int64(messages))
		return cmp.Or(ctx.Err(), errDrained)
	})
	if err := group.Wait(); !errors.Is(err, errDrained) {
		return err
	}

	if !maps.Equal(s.report.read(), want) {
		return errors.New("the counts differ from what was published")
	}
	logger.Info("every message was counted once", "messages", messages, "processed", processed.Load())
	return nil
}

// await waits until the report counts at least so many messages, or ctx ends.
func (r *report) await(ctx context.Context, messages int64) {
	for ctx.Err() == nil && r.read().messages() < messages {
		time.Sleep(10 * time.Millisecond)
	}
}

func (t totals) messages() (sum int64) {
	for _, total := range t {
		sum += total.Messages
	}
	return sum
}
