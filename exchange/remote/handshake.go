package remote

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/headrace/headrace/internal/signal"
)

// This build speaks one version of the protocol, which has no optional features yet.
const (
	highestVersion, lowestVersion = 2, 2
	features                      = 0
)

var magic = [4]byte{'H', 'D', 'R', 'C'}

// A hello begins with its opening in every version.
type hello struct {
	opening
	Lowest   uint32
	Features uint64
}

type opening struct {
	Magic         [4]byte
	Highest       uint32
	SegmentSize   uint32
	MaxChannels   uint32
	TimeoutMillis uint32
}

func (h hello) config() Config {
	return Config{Timeout: time.Duration(h.TimeoutMillis) * time.Millisecond, MaxChannels: int(int32(h.MaxChannels))}
}

// readHello looks at the magic first, as a stranger may never send a whole hello.
func readHello(r io.Reader) (h hello, err error) {
	var start [len(magic)]byte
	if _, err := io.ReadFull(r, start[:]); err != nil {
		return h, err
	}
	if start != magic {
		return h, fmt.Errorf("the peer is not Headrace: it began with %q", start[:])
	}
	if err := binary.Read(io.MultiReader(bytes.NewReader(start[:]), r), le, &h.opening); err != nil {
		return h, err
	}
	if h.Highest < lowestVersion {
		return h, fmt.Errorf("the peer speaks protocol version %d, and this end needs at least %d: upgrade the peer", h.Highest, lowestVersion)
	}
	if err := binary.Read(r, le, &h.Lowest); err != nil {
		return h, err
	}
	err = binary.Read(r, le, &h.Features)
	return h, err
}

// handshake returns the peer's settings.
func handshake(ctx context.Context, conn net.Conn, segmentSize int, config Config) (Config, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, config.Timeout, fmt.Errorf("%w: no hello within %v", ErrTimeout, config.Timeout))
	defer cancel()
	stop := context.AfterFunc(ctx, func() { closePromptly(conn) })

	ours := hello{
		opening{magic, highestVersion, uint32(segmentSize), uint32(config.MaxChannels), uint32(config.Timeout.Milliseconds())},
		lowestVersion, features,
	}
	var writing errgroup.Group // an unbuffered connection needs both directions at once
	writing.Go(func() error { return binary.Write(conn, le, ours) })
	theirs, err := readHello(conn)
	if err != nil {
		closePromptly(conn)
	}
	if writeErr := writing.Wait(); err == nil {
		err = writeErr
	}
	if !stop() {
		err = signal.Cause(ctx)
	}

	switch {
	case err != nil:
	case theirs.Lowest > highestVersion:
		err = fmt.Errorf("the peer needs at least protocol version %d, and this end speaks %d: upgrade this end", theirs.Lowest, highestVersion)
	case theirs.SegmentSize != ours.SegmentSize:
		err = fmt.Errorf("segment size is %d here and %d at the peer", ours.SegmentSize, theirs.SegmentSize)
	default:
		if err = theirs.config().Validate(); err != nil {
			err = errors.New("the peer's " + err.Error())
		}
	}
	return theirs.config(), err
}
