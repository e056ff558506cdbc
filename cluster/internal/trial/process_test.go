//go:build unix

package trial

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/headrace/headrace/cluster"
	"github.com/headrace/headrace/cluster/internal/testbed"
	"github.com/headrace/headrace/dataflow"
	"github.com/headrace/headrace/failover/supervisor"
)

// With this variable, which has a brief, the test binary is a worker.
const briefVariable = "HEADRACE_TRIAL_WORKER"

// A brief sets up a worker process.
type brief struct {
	// Shape is that of the job. If it is zero, the job is the one that is timed.
	Shape                    Shape
	Name, Etcd, Store, Spill string
	Key                      testbed.Key
	Workers                  int
	Lease                    time.Duration
}

// A note is a line of a worker's standard output: a task's moment, or else the worker's status.
type note struct {
	Task    string
	Attempt int
	Moment  Moment
	At      time.Time

	Workers  []string
	Leads    bool
	Restarts int
	// Pending is true if a region has yet to be started.
	Pending bool
}

// due is the moment at which the leader starts a task, which may take a while to say so itself.
const due Moment = "due"

// A line of a worker's standard input is this, or the name of a task to fail.
const cutCommand = "cut"

func TestMain(m *testing.M) {
	if encoded := os.Getenv(briefVariable); encoded == "" {
		os.Exit(m.Run())
	} else if err := work(encoded); err != nil && !errors.Is(err, context.Canceled) {
		log.Fatal(err)
	}
}

func work(encoded string) error {
	var b brief
	if err := json.Unmarshal([]byte(encoded), &b); err != nil {
		return err
	}
	log.SetPrefix(b.Name + " ")
	log.SetFlags(log.Lmicroseconds)
	say := func(n note) {
		line, _ := json.Marshal(n)
		fmt.Printf("%s\n", line)
	}
	var doomed sync.Map
	observe := func(t *dataflow.Task, moment Moment) error {
		name := fmt.Sprint(t.Operator, t.Index)
		if moment != Waiting {
			say(note{Task: name, Attempt: t.Attempt, Moment: moment, At: time.Now()})
		} else if _, ok := doomed.LoadAndDelete(name); ok {
			return errors.New("told to fail")
		}
		return nil
	}
	settings := Config()
	settings.Spill.Folders = []string{b.Spill}
	var job *dataflow.Job
	settings.Supervisor.OnEvent = func(event supervisor.Event) {
		supervisor.Log(slog.Default())(event)
		if started, ok := event.(supervisor.RegionStarted); ok && b.Shape != (Shape{}) {
			for task := range job.Graph().Tasks(started.Region) {
				operator, index := job.Graph().Locate(task)
				say(note{Task: fmt.Sprint(operator, index), Attempt: started.Attempt, Moment: due})
			}
		}
	}
	newJob := b.Shape.Job
	if b.Shape == (Shape{}) {
		newJob = timedJob
	}
	job, jobErr := newJob(settings, observe)
	client, clientErr := clientv3.New(clientv3.Config{Endpoints: []string{b.Etcd}, Logger: zap.NewNop()})
	listener, listenErr := net.Listen("tcp", "127.0.0.1:0")
	if err := errors.Join(jobErr, clientErr, listenErr); err != nil {
		return err
	}
	cutter := new(testbed.Cutter)
	config := cluster.DefaultConfig()
	config.Job, config.Name, config.Workers, config.Lease = "trial", b.Name, b.Workers, b.Lease
	config.Etcd, config.Listener, config.TLS, config.Store = client, cutter.Listener(listener), b.Key.TLS(), cluster.SharedFolder(b.Store)
	worker, err := cluster.NewWorker(job, config)
	if err != nil {
		return err
	}

	go func() {
		for commands := bufio.NewScanner(os.Stdin); commands.Scan(); {
			if commands.Text() == cutCommand {
				cutter.Cut()
			} else {
				doomed.Store(commands.Text(), nil)
			}
		}
		os.Exit(1) // the test has gone
	}()
	go func() {
		for range time.Tick(25 * time.Millisecond) {
			at, s := time.Now(), worker.Stats()
			pending := slices.ContainsFunc(s.Recovery.Regions, func(r supervisor.RegionStats) bool {
				return r.State == supervisor.Waiting || r.State == supervisor.Restarting
			})
			say(note{At: at, Workers: s.Workers, Leads: s.Leads, Restarts: s.Recovery.Restarts, Pending: pending})
		}
	}()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	return worker.Run(ctx)
}
