package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/headrace/headrace/cluster"
	"github.com/headrace/headrace/dataflow"
	"github.com/headrace/headrace/examples/auction/job"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/restart"
)

// work is all that a worker is. Every process of the cluster runs it, with the same job.
func work(ctx context.Context, args []string) error {
	var auction job.Options
	config, flags := cluster.DefaultConfig(), flag.NewFlagSet("worker", flag.ExitOnError)
	endpoints := flags.String("etcd", "", "etcd's `addresses`, with commas between them (required)")
	certificate := flags.String("cert", "", "the `file` that the command certificate has made (required)")
	flags.StringVar(&auction.Dir, "dir", "", "a `folder` that all workers see, for checkpoints and output (required)")
	listen := flags.String("listen", "127.0.0.1:0", "the `address` at which the other workers reach this one")
	flags.StringVar(&config.Job, "job", "auction", "the job's `name` in etcd; a new folder needs a new one")
	flags.StringVar(&config.Name, "name", "", "the worker's `name` in logs (default: its address)")
	flags.IntVar(&config.Workers, "workers", 3, "how many workers the job starts with")
	flags.DurationVar(&config.Lease, "lease", config.Lease, "how long a worker may be silent")
	flags.Int64Var(&auction.Events, "events", 30_000_000, "how many bids and auctions to generate")
	flags.Int64Var(&auction.Rate, "rate", 500_000, "events a second, or 0 for as fast as it goes")
	flags.IntVar(&auction.Parallelism, "parallelism", 3, "the tasks of each operator after the source")
	_ = flags.Parse(args) // it exits
	if *endpoints == "" || *certificate == "" || auction.Dir == "" || flags.NArg() > 0 {
		return errors.New("a worker needs the flags -etcd, -cert and -dir, and no other arguments")
	}
	config.Version = fmt.Sprint(auction.Events, " events")

	slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stdout, nil)))
	var flow *dataflow.Job
	settings := dataflow.DefaultConfig()
	settings.Checkpoint.Interval = 100 * time.Millisecond
	settings.Supervisor.Strategy = restart.FixedDelay{Attempts: 10} // with no delay
	settings.Supervisor.OnEvent = func(event supervisor.Event) { logEvent(flow, event) }
	flow, err := job.New(auction, settings)
	if err != nil {
		return err
	}

	if config.TLS, err = loadCertificate(*certificate); err != nil {
		return err
	}
	store := filepath.Join(auction.Dir, "checkpoints")
	if err := os.MkdirAll(store, 0o750); err != nil {
		return err
	}
	config.Store = cluster.SharedFolder(store)
	if config.Etcd, err = clientv3.New(clientv3.Config{Endpoints: strings.Split(*endpoints, ","), Logger: zap.NewNop()}); err != nil {
		return err
	}
	defer config.Etcd.Close()
	if config.Listener, err = net.Listen("tcp", *listen); err != nil {
		return err
	}
	worker, err := cluster.NewWorker(flow, config)
	if err != nil {
		return err
	}
	go logTasks(ctx, worker)
	if err := worker.Run(ctx); !errors.Is(err, context.Canceled) {
		return err
	}
	slog.Info("handed over")
	return nil
}

// The messages that the demonstration looks for.
const (
	restartMessage    = "restarting"
	flowMessage       = "records flow"
	checkpointMessage = "first checkpoint of the attempt"
)

// logEvent is called on the leader.
func logEvent(flow *dataflow.Job, event supervisor.Event) {
	planned, ok := event.(supervisor.RestartPlanned)
	if !ok {
		supervisor.Log(slog.Default())(event)
		return
	}
	var tasks []string
	for _, task := range planned.Plan.Tasks() {
		tasks = append(tasks, flow.Graph().Name(task))
	}
	slog.Info(restartMessage, "cause", planned.Cause, "tasks", tasks)
}

// logTasks says when each attempt's tasks on this worker have all passed on a watermark,
// which follows records, and then when the leader has completed a checkpoint.
func logTasks(ctx context.Context, worker *cluster.Worker) {
	for logged, count, completed := 0, 0, -1; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		stats := worker.Stats()
		var tasks []string
		attempt, flowing := 0, true
		for _, task := range stats.Tasks {
			if task.Running {
				tasks, attempt = append(tasks, fmt.Sprintf("%s[%d]", task.Operator, task.Index)), task.Attempt
				flowing = flowing && task.Watermark >= 0
			}
		}
		if flowing && (attempt > logged || len(tasks) > count) {
			logged, count, completed = attempt, len(tasks), stats.Checkpoints.Completed
			slog.Info(flowMessage, "attempt", attempt, "tasks", tasks)
		} else if stats.Leads && completed >= 0 && stats.Checkpoints.Completed > completed {
			completed = -1
			slog.Info(checkpointMessage, "attempt", logged, "id", stats.Checkpoints.ID)
		}
	}
}
