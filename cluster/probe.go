package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/headrace/headrace/cluster/internal/mesh"
)

// This file finds out whether a worker and its leader have the same store. If they have
// not, checkpoints seem to work until a task moves. A store that is failing proves nothing.

const probePatience = time.Second

// probeStore has the leader look for a file, which it keeps until the answer has come.
func (s *stint) probeStore(ctx context.Context, answered <-chan struct{}) {
	name := "probe-" + rand.Text()
	file, err := s.config.Store.Create(ctx, name)
	if err != nil {
		return
	}
	if file.Close() == nil {
		tellLeader(s.link, toLeader{Probe: name})
		select {
		case <-answered:
		case <-ctx.Done():
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), probePatience)
	defer cancel()
	_ = s.config.Store.Remove(ctx, name) // an empty file does no harm
}

func (l *leader) lookForProbe(from *mesh.Link, name string) {
	file, err := l.config.Store.Open(l.ctx, name)
	if err == nil {
		file.Close()
	}
	tellWorker(from, toWorker{Probed: &probed{Missing: errors.Is(err, fs.ErrNotExist)}})
}

func otherStore(leader string) error {
	return fmt.Errorf("%w: leader %q cannot find a file that this worker has stored; give all workers the same Config.Store", ErrRefused, leader)
}
