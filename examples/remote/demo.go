package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"
)

// demo runs this program as a producer and as a consumer, and kills the producer once.
func demo(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "remote")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	ctx, killAll := context.WithCancel(ctx)
	var children []*child
	defer func() {
		killAll()
		for _, c := range children {
			<-c.exited
		}
	}()
	// launch returns once the child has printed cue, with the rest of that line.
	launch := func(role, addr, cue string) (*child, string, error) {
		c, err := start(ctx, cue, "-role", role, "-addr", addr, "-certs", dir+"/certs",
			"-records", fmt.Sprint(*records), "-rate", fmt.Sprint(*rate))
		if err != nil {
			return nil, "", err
		}
		children = append(children, c)
		if rest, ok := <-c.cued; ok {
			return c, rest, nil
		}
		return nil, "", errors.Join(fmt.Errorf("the %s ended early", role), c.wait())
	}

	producer, addr, err := launch("producer", "127.0.0.1:0", "listening on ")
	if err != nil {
		return err
	}
	consumer, _, err := launch("consumer", addr, "counted ")
	if err != nil {
		return err
	}
	log.Println("-- killing the producer")
	if _ = producer.process.Kill(); producer.wait() == nil {
		return errors.New("the stream ended before the kill; raise -records or lower -rate")
	}
	log.Println("-- starting it again")
	if _, _, err = launch("producer", addr, "listening on "); err != nil {
		return err
	}
	return consumer.wait()
}

// A child is a copy of this program, whose output is passed on.
type child struct {
	process *os.Process
	cued    chan string
	exited  chan struct{}
	err     error
}

func start(ctx context.Context, cue string, args ...string) (*child, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, self, args...)
	cmd.Stderr = os.Stderr
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	c := &child{process: cmd.Process, cued: make(chan string, 1), exited: make(chan struct{})}
	go func() {
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			log.Println(lines.Text())
			if _, rest, ok := strings.Cut(lines.Text(), cue); ok && len(c.cued) == 0 {
				c.cued <- rest
			}
		}
		c.err = cmd.Wait()
		close(c.cued)
		close(c.exited)
	}()
	return c, nil
}

func (c *child) wait() error {
	<-c.exited
	return c.err
}
