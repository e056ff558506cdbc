package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"github.com/headrace/headrace/examples/auction/job"
)

const (
	events, rate = 1_500_000, 300_000
	parallelism  = 3
	allTasks     = 1 + 4*parallelism
	lease        = 2 * time.Second
)

// A demo has the worker processes, and reads their logs.
type demo struct {
	out     io.Writer
	workers map[string]*exec.Cmd // that are alive
	lines   chan logLine
	leader  string
}

// A logLine is what a worker has logged or, last of all, how it has exited.
type logLine struct {
	Time       time.Time
	Msg, Cause string
	Attempt    int
	Tasks      []string

	worker string
	exited bool
	err    error
}

func demonstrate(ctx context.Context, out io.Writer) error {
	dir, err := os.MkdirTemp("", "cluster")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	certificate := filepath.Join(dir, "worker.pem")
	if err := makeCertificate(certificate); err != nil {
		return err
	}
	etcd, err := startEtcd(filepath.Join(dir, "etcd"))
	if err != nil {
		return err
	}
	defer etcd.Close()
	endpoint := etcd.Clients[0].Addr().String()

	var reading sync.WaitGroup
	defer reading.Wait()
	ctx, killAll := context.WithTimeoutCause(ctx, 2*time.Minute, errors.New("the demonstration has taken too long"))
	defer killAll()
	d := demo{out: out, workers: map[string]*exec.Cmd{}, lines: make(chan logLine)}
	for _, name := range []string{"worker-1", "worker-2", "worker-3"} {
		err := d.start(ctx, &reading, name, "-etcd", endpoint, "-cert", certificate, "-dir", dir, "-lease", lease.String(),
			"-events", fmt.Sprint(events), "-rate", fmt.Sprint(rate), "-parallelism", fmt.Sprint(parallelism))
		if err != nil {
			return err
		}
	}
	fmt.Fprintf(out, "Started etcd at %s, and three workers with leases of %v.\n", endpoint, lease)
	if err := d.play(ctx); err != nil {
		return err
	}
	if err := job.Check(dir, events); err != nil {
		return err
	}
	fmt.Fprintf(out, "\nThe job has finished, and the results of its %d events are exact.\n", events)
	return nil
}

func startEtcd(dir string) (*embed.Etcd, error) {
	config := embed.NewConfig()
	config.Dir, config.TickMs, config.ElectionMs, config.EnableGRPCGateway = dir, 10, 100, false
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	loopback := []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}
	config.ListenClientUrls, config.AdvertiseClientUrls = loopback, loopback
	config.ListenPeerUrls, config.AdvertisePeerUrls = loopback, loopback
	config.InitialCluster = config.InitialClusterFromName(config.Name)
	return embed.StartEtcd(config) // the workers wait until it is ready
}

func (d *demo) start(ctx context.Context, reading *sync.WaitGroup, name string, flags ...string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	worker := exec.CommandContext(ctx, self, append([]string{"worker", "-name", name}, flags...)...)
	worker.Stderr = os.Stderr
	log, err := worker.StdoutPipe()
	if err != nil {
		return err
	}
	if err := worker.Start(); err != nil {
		return err
	}
	d.workers[name] = worker
	reading.Go(func() {
		for lines, exited := json.NewDecoder(log), false; !exited; {
			line := logLine{worker: name}
			if exited = lines.Decode(&line) != nil; exited {
				line.exited, line.err = true, worker.Wait()
			}
			select {
			case d.lines <- line:
			case <-ctx.Done():
			}
		}
	})
	return nil
}

func (d *demo) play(ctx context.Context) error {
	if _, err := d.awaitAttempt(ctx); err != nil {
		return err
	}
	for _, leads := range []bool{false, true} {
		time.Sleep(time.Second)
		victim, role := d.leader, "the leader"
		for name := range d.workers {
			if !leads && name != d.leader {
				victim, role = name, "a worker"
			}
		}
		fmt.Fprintf(d.out, "\nKilling %s, %s.\n", role, victim)
		killed := time.Now()
		if err := d.workers[victim].Process.Kill(); err != nil {
			return err
		}
		delete(d.workers, victim)
		flowing, err := d.awaitAttempt(ctx)
		if err != nil {
			return err
		}
		fmt.Fprintf(d.out, "  Records flowed again %v after the kill.\n", flowing.Sub(killed).Round(time.Millisecond))
	}
	for len(d.workers) > 0 {
		if _, err := d.next(ctx); err != nil {
			return err
		}
	}
	return nil
}

// awaitAttempt prints what happens until an attempt has completed a checkpoint, and
// returns when the last of its tasks had records.
func (d *demo) awaitAttempt(ctx context.Context) (flowing time.Time, _ error) {
	for tasks, saved := map[string]bool{}, false; len(tasks) < allTasks || !saved; {
		line, err := d.next(ctx)
		switch {
		case err != nil:
			return flowing, err
		case line.exited && len(d.workers) == 0:
			return flowing, errors.New("the job has finished too soon")
		case line.Msg == restartMessage:
			fmt.Fprintf(d.out, "  %s restarts %d tasks, because %s.\n", line.worker, len(line.Tasks), line.Cause)
		case line.Msg == flowMessage:
			fmt.Fprintf(d.out, "  %s runs attempt %d of %s.\n", line.worker, line.Attempt, strings.Join(line.Tasks, " "))
			for _, task := range line.Tasks {
				tasks[task] = true
			}
			if line.Time.After(flowing) {
				flowing = line.Time
			}
		case line.Msg == checkpointMessage:
			d.leader, saved = line.worker, true
		}
	}
	return flowing, nil
}

// next returns the next line of any worker. It fails if one has that was not killed.
func (d *demo) next(ctx context.Context) (logLine, error) {
	select {
	case line := <-d.lines:
		if _, alive := d.workers[line.worker]; alive && line.exited {
			if delete(d.workers, line.worker); line.err != nil {
				return line, fmt.Errorf("%s: %w", line.worker, line.err)
			}
		}
		return line, nil
	case <-ctx.Done():
		return logLine{}, context.Cause(ctx)
	}
}
