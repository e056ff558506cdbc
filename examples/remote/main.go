// Remote streams records between two processes over mutual TLS, and survives
// the death of the producer.
//
// With no -role it starts both halves on loopback, kills the producer
// mid-stream and starts it again. The consumer reconnects, resumes where it
// was, and checks that it counted every record once.
//
// To run the halves yourself, in either order:
//
//	remote -role producer -addr 127.0.0.1:7411
//	remote -role consumer -addr 127.0.0.1:7411
//
// The first to start makes certificates for both in the folder -certs. To use
// two machines, copy that folder.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"

	"github.com/headrace/headrace/pool"
)

const maxRecords = 1 << 30 // the consumer keeps a byte for each

var (
	role    = flag.String("role", "", "producer or consumer (default: run both, and kill the producer once)")
	addr    = flag.String("addr", "127.0.0.1:7411", "the `address` where a lone producer listens and a lone consumer connects")
	certs   = flag.String("certs", "", "the `folder` of certificates, made if missing (default: in the user's cache folder)")
	records = flag.Uint64("records", 1_000_000, "how many records the consumer asks for")
	rate    = flag.Uint64("rate", 500_000, "how many records a second the producer sends; 0 for no limit")
)

func main() {
	log.SetFlags(0)
	log.SetOutput(os.Stdout)
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "remote:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) (err error) {
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q; see -help", flag.Arg(0))
	case *records < 1 || *records > maxRecords:
		return fmt.Errorf("-records is %d, want 1 to %d", *records, maxRecords)
	case *role == "":
		return demo(ctx)
	case *role != "producer" && *role != "consumer":
		return fmt.Errorf("-role is %q, want producer or consumer", *role)
	case *certs == "":
		cache, err := os.UserCacheDir()
		if err != nil {
			return fmt.Errorf("set -certs: %w", err)
		}
		*certs = filepath.Join(cache, "headrace-remote-example")
	}
	log.SetPrefix(*role + ": ")
	identity, err := loadTLS(*certs, *role)
	if err != nil {
		return err
	}
	budget, err := pool.NewGlobal(pool.DefaultConfig())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, budget.Close()) }()
	if *role == "producer" {
		return produce(ctx, budget, *addr, identity, *rate)
	}
	return consume(ctx, budget, *addr, identity, *records)
}
