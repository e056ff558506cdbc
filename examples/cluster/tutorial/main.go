// Tutorial is one worker for the job of docs/tutorial.md. It needs an etcd on this machine.
//
//	tutorial FOLDER
package main

import (
	"context"
	"errors"
	"log"
	"net"
	"os"
	"path/filepath"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/headrace/headrace/cluster"
	"github.com/headrace/headrace/examples/tutorial/words"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: tutorial FOLDER")
	}
	if err := run(context.Background(), os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, dir string) error {
	out, checkpoints := filepath.Join(dir, "out"), filepath.Join(dir, "checkpoints")
	if err := errors.Join(os.MkdirAll(out, 0o750), os.MkdirAll(checkpoints, 0o750)); err != nil {
		return err
	}
	job, err := words.New(out)
	if err != nil {
		return err
	}
	etcd, err := clientv3.NewFromURL("127.0.0.1:2379")
	if err != nil {
		return err
	}
	defer etcd.Close()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}

	config := cluster.DefaultConfig()
	config.Job, config.Etcd, config.Listener = "words", etcd, listener
	config.Store = cluster.SharedFolder(checkpoints)
	config.Workers, config.Lease = 2, 2*time.Second
	config.InsecurePlaintext = true // on loopback only; otherwise set config.TLS
	worker, err := cluster.NewWorker(job, config)
	if err != nil {
		return err
	}
	return worker.Run(ctx)
}
