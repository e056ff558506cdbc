package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	smallestBody, largestBody = 50, 5_000_000
	idSize                    = 8
	// askFirst is the size from which a client asks before it sends, as curl does.
	askFirst = 64 << 10
	backOff  = 100 * time.Millisecond
)

// A load is clients that each post one body after another.
type load struct {
	connections int
	duration    time.Duration
}

// A body is its id, and then noise from a place that depends on the id.
type body struct {
	id   uint64
	size int
}

var noise = func() []byte {
	noise := make([]byte, largestBody+math.MaxUint8)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	return noise
}()

func (b body) rest() []byte { return noise[uint8(b.id):][:b.size-idSize] }

func (b body) reader() io.Reader {
	return io.MultiReader(bytes.NewReader(binary.BigEndian.AppendUint64(nil, b.id)), bytes.NewReader(b.rest()))
}

func (l load) send(ctx context.Context, url string, books *books) error {
	transport := &http.Transport{MaxIdleConnsPerHost: l.connections, ExpectContinueTimeout: time.Minute}
	defer transport.CloseIdleConnections()
	var ids atomic.Uint64
	end := time.Now().Add(l.duration)
	clients, ctx := errgroup.WithContext(ctx)
	for range l.connections {
		clients.Go(func() error {
			for time.Now().Before(end) {
				// Each order of magnitude is as likely as any other.
				b := body{ids.Add(1), int(smallestBody * math.Pow(largestBody/smallestBody, rand.Float64()))}
				accepted, err := post(ctx, transport, url, b)
				if err != nil {
					return err
				}
				if books.sent(b, accepted); !accepted {
					time.Sleep(backOff)
				}
			}
			return nil
		})
	}
	return clients.Wait()
}

func post(ctx context.Context, transport http.RoundTripper, url string, b body) (accepted bool, _ error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, b.reader())
	if err != nil {
		return false, err
	}
	if b.id%10 != 0 || b.size >= askFirst { // the others go without a length
		request.ContentLength = int64(b.size)
	}
	if b.size >= askFirst {
		request.Header.Set("Expect", "100-continue")
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return false, err
	}
	defer response.Body.Close()
	reason, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusAccepted && response.StatusCode != http.StatusTooManyRequests {
		return false, fmt.Errorf("body %d: %s: %s", b.id, response.Status, reason)
	}
	return response.StatusCode == http.StatusAccepted, err
}
