package main

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/headrace/headrace/queue"
)

// accept reads each body straight into the queue, once there is room for all of it.
// A short wait holds a place in line, which a large body needs among small ones.
func accept(q *queue.Queue, patience time.Duration) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), patience)
		defer cancel()
		room, err := q.Reserve(ctx, r.ContentLength)
		defer room.Abort()
		if err == nil {
			_, err = room.ReadFrom(r.Body)
		}
		if err == nil {
			err = room.Commit()
		}
		switch {
		case err == nil:
			w.WriteHeader(http.StatusAccepted)
		case errors.Is(err, queue.ErrRecordTooLarge):
			http.Error(w, err.Error(), http.StatusRequestEntityTooLarge)
		case errors.Is(err, context.DeadlineExceeded):
			http.Error(w, "no room now", http.StatusTooManyRequests)
		case errors.Is(err, queue.ErrClosed):
			http.Error(w, "shutting down", http.StatusServiceUnavailable)
		default:
			http.Error(w, err.Error(), http.StatusBadRequest)
		}
	}
}

// work processes records until the queue has been drained, or one fails.
func work(ctx context.Context, q *queue.Queue, process func(queue.Record) error) error {
	for {
		record, err := q.Take(ctx)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := process(record); err != nil {
			record.Nack()
			return err
		}
		record.Ack()
	}
}
