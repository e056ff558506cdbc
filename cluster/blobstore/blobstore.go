// Package blobstore keeps a cluster's checkpoints in S3, or any other service that
// gocloud.dev's package blob can reach. It links no driver: the program imports the
// one it needs, and opens the bucket.
package blobstore

import (
	"context"
	"fmt"
	"io"
	"io/fs"

	"gocloud.dev/blob"
	"gocloud.dev/gcerrors"
)

// A Store is a cluster.Store in a bucket.
type Store struct {
	bucket *blob.Bucket
	prefix string
}

// New returns a store for the objects whose keys begin with a prefix, such as
// "checkpoints/auction/". Each job needs a prefix of its own. The bucket is borrowed.
//
// The service must list and read what has just been written, as S3, Google Cloud
// Storage and Azure Blob Storage do. Do not use the driver fileblob, which never
// syncs a file: cluster.SharedFolder does.
func New(bucket *blob.Bucket, prefix string) *Store { return &Store{bucket, prefix} }

// Create starts an object, which appears when its writer is closed.
func (s *Store) Create(ctx context.Context, name string) (io.WriteCloser, error) {
	// One part at a time bounds what the driver holds of a large state.
	w, err := s.bucket.NewWriter(ctx, s.prefix+name, &blob.WriterOptions{ContentType: "application/octet-stream", MaxConcurrency: 1})
	if err != nil {
		return nil, err
	}
	return w, nil
}

// Open reads an object, or fails with [fs.ErrNotExist].
func (s *Store) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	r, err := s.bucket.NewReader(ctx, s.prefix+name, nil)
	if gcerrors.Code(err) == gcerrors.NotFound {
		return nil, fmt.Errorf("%w: %w", fs.ErrNotExist, err)
	} else if err != nil {
		return nil, err
	}
	return r, nil
}

// List returns the names of the objects. It leaves out those further down, which may be another job's.
func (s *Store) List(ctx context.Context) (names []string, _ error) {
	objects, failure := s.bucket.List(&blob.ListOptions{Prefix: s.prefix, Delimiter: "/"}).All(ctx)
	for object := range objects {
		if !object.IsDir {
			names = append(names, object.Key[len(s.prefix):])
		}
	}
	return names, failure()
}

// Remove deletes an object, if there is one.
func (s *Store) Remove(ctx context.Context, name string) error {
	if err := s.bucket.Delete(ctx, s.prefix+name); gcerrors.Code(err) != gcerrors.NotFound {
		return err
	}
	return nil
}
