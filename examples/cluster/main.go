// Cluster runs the auction job on three worker processes and an etcd of its own. It kills
// a worker and then the leader, and checks that the output is exact all the same.
//
//	cluster                     the whole demonstration, on loopback
//	cluster certificate FILE    make a certificate for workers to share
//	cluster worker FLAGS        one worker, against an existing etcd; see worker -h
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal does not wait for a hand-over
	if err := run(ctx, os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "cluster:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	switch {
	case len(args) == 0:
		return demonstrate(ctx, os.Stdout)
	case args[0] == "worker":
		return work(ctx, args[1:])
	case args[0] == "certificate" && len(args) == 2:
		return makeCertificate(args[1])
	}
	return errors.New(`want no arguments, "certificate FILE", or "worker" and its flags`)
}
