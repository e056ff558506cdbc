// Command ingest is an HTTP server that sheds load, within a fixed memory budget.
// It sends itself more than its workers can process, and the workers fail now and
// then. At the end it checks that each accepted body was processed exactly once.
//
// server.go is the part to copy.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"regexp"
	"runtime/debug"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/queue"
	"github.com/headrace/headrace/restart"
)

const (
	workers  = 4
	patience = 50 * time.Millisecond
	// otherMemory is for all but the budget: both ends of the connections, and garbage.
	otherMemory = 48 << 20
)

func main() {
	connections := flag.Int("connections", 300, "the number of clients")
	duration := flag.Duration("duration", 3*time.Second, "how long they send")
	flag.Parse()
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(pool.DefaultConfig().Memory + otherMemory)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err == nil {
		err = run(context.Background(), listener, load{connections: *connections, duration: *duration}, os.Stdout)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, listener net.Listener, load load, out io.Writer) error {
	defer listener.Close()
	budget, err := pool.NewGlobal(pool.DefaultConfig())
	if err != nil {
		return err
	}
	config := queue.DefaultConfig()
	config.MaxRecordSize = largestBody
	q, err := queue.New(budget, config)
	if err != nil {
		return err
	}
	defer q.Close()

	var restarts atomic.Int64
	groupConfig := restart.DefaultGroupConfig[int]()
	groupConfig.Strategy = restart.FixedDelay{Attempts: restart.Unlimited, Delay: 10 * time.Millisecond}
	groupConfig.OnRestart = func(int, restart.Event) { restarts.Add(1) }
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, err := restart.NewGroup(ctx, groupConfig)
	if err != nil {
		return err
	}
	books := newBooks()
	for worker := range workers {
		if err := group.Start(worker, func(ctx context.Context) error { return work(ctx, q, books.process) }); err != nil {
			return err
		}
	}

	// The timeout keeps a client that stalls from holding its room for ever.
	server := &http.Server{Handler: accept(q, patience), ReadTimeout: time.Minute}
	go server.Serve(listener) //nolint:errcheck // the clients report a failure
	err = load.send(ctx, "http://"+listener.Addr().String(), books)
	err = errors.Join(err, server.Close())
	q.Finish()
	if err := errors.Join(err, group.Wait()); err != nil {
		return err
	}

	books.print(out)
	stats := budget.Stats()
	fmt.Fprintf(out, "workers restarted %d times\n", restarts.Load())
	fmt.Fprintf(out, "the queue held at most %d of %d MiB; peak RSS, clients included: %s\n",
		stats.PeakHeld*stats.SegmentSize>>20, stats.Total*stats.SegmentSize>>20, peakRSS())
	if err := books.check(); err != nil {
		return err
	}
	fmt.Fprintln(out, "each accepted body was processed exactly once")
	return nil
}

func peakRSS() string {
	status, _ := os.ReadFile("/proc/self/status")
	match := regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status)
	if match == nil {
		return "known only on Linux"
	}
	kib, _ := strconv.Atoi(string(match[1]))
	return fmt.Sprint(kib>>10, " MiB")
}
