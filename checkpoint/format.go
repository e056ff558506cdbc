package checkpoint

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
)

// format is the version of docs/checkpoint-format.md.
const format = 1

// head says which checkpoints are complete.
type head struct {
	Format int `json:"format"`
	// Attempts is the highest attempt number that may have been used.
	Attempts    int     `json:"attempts"`
	Checkpoints []entry `json:"checkpoints"` // the latest first
}

type entry struct {
	ID       uint64 `json:"id"`
	Manifest Blob   `json:"manifest"`
}

func (h *head) ids() (ids []uint64) {
	for _, e := range h.Checkpoints {
		ids = append(ids, e.ID)
	}
	return ids
}

// readHead also returns the names of our files, as they were after it read the head.
func readHead(ctx context.Context, store Store) (h head, files map[string]bool, _ error) {
	sealed, err := store.Head(ctx)
	fresh := errors.Is(err, fs.ErrNotExist)
	if err != nil && !fresh {
		return h, nil, err
	}
	names, err := store.List(ctx)
	if err != nil {
		return h, nil, err
	}
	files = map[string]bool{}
	for _, name := range names {
		if isOurs(name) {
			files[name] = true
		}
	}
	if fresh {
		if len(files) > 0 { // a head is set before the first file is made
			return h, nil, damaged(headName, "is missing, and the store has %d files of checkpoints", len(files))
		}
		return head{Format: format, Checkpoints: []entry{}}, files, nil
	}

	text, _, ok := unseal(sealed, firstSum(headName))
	if !ok {
		return h, nil, damaged(headName, "has a wrong checksum")
	}
	// A later format may give other types to the other fields.
	if err = json.Unmarshal(text, &h); h.Format > format {
		return h, nil, mismatch("the store has format %d, and this version of Headrace reads up to %d", h.Format, format)
	}
	if err != nil || h.Format != format {
		return h, nil, damaged(headName, "is not a head")
	}
	return h, files, nil
}

func writeHead(ctx context.Context, store Store, h head) error {
	text, err := json.Marshal(h)
	if err != nil {
		return err
	}
	sealed, _ := seal(append(text, '\n'), firstSum(headName))
	return store.SetHead(ctx, sealed)
}

func (c *Checkpoint) encode(w io.Writer) error { return json.NewEncoder(w).Encode(c) }

func writeManifest(ctx context.Context, store Store, c *Checkpoint) (entry, error) {
	blob, err := writeBlob(ctx, store, func() string { return manifestName(c.ID) }, false, c.encode)
	return entry{c.ID, blob}, err
}

// readManifest also checks that the files which the checkpoint needs are among those listed.
func readManifest(ctx context.Context, store Store, e entry, listed map[string]bool) (*Checkpoint, error) {
	file, err := e.Manifest.Open(ctx, store)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(file)
	if err != nil {
		return nil, fmt.Errorf("reading checkpoint %d: %w", e.ID, err)
	}
	c := &Checkpoint{}
	if err := json.Unmarshal(text, c); err != nil || c.ID != e.ID {
		return nil, damaged(e.Manifest.File, "is not the manifest of checkpoint %d", e.ID)
	}
	for blob := range c.blobs() {
		if blob.File != "" && !listed[blob.File] {
			return nil, damaged(blob.File, "is missing")
		}
	}
	return c, nil
}
