package isolate

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"time"
)

// slowStep is how long a step must have run to be blamed for a missed deadline.
// A sound one takes about a millisecond, and may have begun just before the
// deadline, after a wait for a child.
const slowStep = 250 * time.Millisecond

var (
	errNoAnswer = errors.New("the child process ended before it began")
	// outOfMemory is what the runtime says when the system or the stack's limit refuses it memory. The last is the race detector's.
	outOfMemory = regexp.MustCompile(`out of memory|cannot allocate memory|stack overflow|address space collisions`)
)

// message is one line from a child. It has one field set.
type message[Out any] struct {
	Step   string `json:"capiguardStep,omitempty"`
	Result *Out   `json:"capiguardResult,omitempty"`
}

// child is the parent's handle on one process.
type child struct {
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout *bufio.Reader
	stderr firstBytes
}

func startChild(flag string) (*child, error) {
	path, err := os.Executable()
	if runtime.GOOS == "linux" {
		path = "/proc/self/exe" // This is still the running program after an upgrade has replaced its file.
	} else if err != nil {
		return nil, err
	}
	c := &child{cmd: exec.Command(path, flag)}
	c.cmd.Args[0], c.cmd.Stderr = os.Args[0], &c.stderr
	// One thread works and one watches it, whatever the parent's CPU limit. The C
	// library would reserve 64 MiB for each thread, which capAddressSpace counts.
	c.cmd.Env = append(os.Environ(), "GOMAXPROCS=2", "MALLOC_ARENA_MAX=1")
	if c.stdin, err = c.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	stdout, err := c.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	c.stdout = bufio.NewReader(stdout)
	if err := c.cmd.Start(); err != nil {
		return nil, fmt.Errorf("starting a child process: %w", err)
	}
	return c, nil
}

// stop ends the process, and says how it ended.
func (c *child) stop() error {
	_ = c.cmd.Process.Kill() // It may have ended by itself.
	return c.cmd.Wait()
}

// call sends one request. After an error the child is gone.
func call[Out any](ctx context.Context, c *child, request []byte) (out Out, err error) {
	spare := context.AfterFunc(ctx, func() { _ = c.cmd.Process.Kill() })
	var last message[Out]
	var step string
	var stepBegan time.Time
	_, err = c.stdin.Write(append(request, '\n'))
	for err == nil && last.Result == nil {
		if last, err = receive[Out](c.stdout); last.Step != "" {
			step, stepBegan = last.Step, time.Now()
		}
	}
	if spare() && err == nil && last.Result != nil {
		return *last.Result, nil
	}

	stepTook, exit := time.Since(stepBegan), c.stop()
	switch {
	case c.cmd.ProcessState.ExitCode() == exitTooMuchMemory, outOfMemory.Match(c.stderr):
		return out, &LimitError{cmp.Or(step, "the input"), fmt.Sprintf("needs more than %d MiB of memory", maxMemory>>20)}
	case c.cmd.ProcessState.ExitCode() == exitTooMuchOutput:
		return out, &LimitError{step, fmt.Sprintf("makes more than %d MiB of output", maxResult>>20)}
	case errors.Is(ctx.Err(), context.DeadlineExceeded) && step != "" && stepTook >= slowStep:
		return out, &LimitError{step, "was still running when time ran out"}
	case ctx.Err() != nil:
		return out, ctx.Err()
	case step == "":
		return out, fmt.Errorf("%w: %w: %s", errNoAnswer, exit, c.stderr.firstLine())
	case errors.Is(err, io.EOF):
		return out, fmt.Errorf("the child process ended during %s: %w: %s", step, exit, c.stderr.firstLine())
	default:
		return out, fmt.Errorf("reading the child process's answer: %w", err)
	}
}

// receive gives an empty message for a line that is not ours. Any package may print as it is initialized.
func receive[Out any](from *bufio.Reader) (m message[Out], err error) {
	line, err := from.ReadBytes('\n')
	if err == nil && bytes.HasPrefix(line, []byte(`{"capiguard`)) {
		err = json.Unmarshal(line, &m)
	}
	return m, err
}

// firstBytes keeps the start of what is written, which is where a Go program says why it crashed.
type firstBytes []byte

func (b *firstBytes) Write(p []byte) (int, error) {
	*b = append(*b, p[:min(len(p), 1024-len(*b))]...)
	return len(p), nil
}

func (b *firstBytes) firstLine() string {
	line, _, _ := strings.Cut(string(*b), "\n")
	return line
}
