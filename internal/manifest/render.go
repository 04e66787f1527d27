package manifest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/capiguard/capiguard/internal/manifest/git"
	"github.com/capiguard/capiguard/internal/secrets"
)

// maxComplaint is how much of a failed renderer's standard error is quoted. The cause is at its end.
const maxComplaint = 4 << 10

// output is what a renderer printed.
type output struct {
	name string
	text []byte
}

// render runs every renderer in the working directory and, unless base is nil, in a temporary checkout of it.
func (s Sources) render(base *git.Tree) (now, before []output, err error) {
	if s.Renderers == nil {
		return nil, nil, nil
	}
	// A renderer has a process group of its own, which Ctrl-C does not reach. The checkout is to be removed too.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	if now, err = s.renderIn(ctx, "", nil); err != nil || base == nil || base.IsEmpty() {
		return now, nil, err
	}
	checkout, err := base.CheckOut()
	if err != nil {
		return nil, nil, fmt.Errorf("checking out the base for --render: %w", err)
	}
	defer checkout.Remove()
	for _, command := range s.Renderers {
		for _, match := range absolutePath.FindAllStringSubmatch(command, -1) {
			if checkout.Counterpart(match[1]) != "" {
				return nil, nil, fmt.Errorf("--render names %s by its absolute path, so the base would be rendered from your change too. "+
					"Give the path from the working directory", match[1])
			}
		}
	}
	if before, err = s.renderIn(ctx, checkout.WorkingDirectory, checkout.Environment()); err != nil {
		return nil, nil, fmt.Errorf("the change was rendered, but not its base (%.7s), whose checkout has only what Git tracks: %w",
			base.Commit, err)
	}
	return now, before, nil
}

// absolutePath finds one in a shell command, up to any glob or variable in it.
var absolutePath = regexp.MustCompile(`(?:^|[\s'"=<(])(/[^\s'";|&)<>,*$]*)`)

// renderIn names a renderer by its number, since a command may hold a secret.
func (s Sources) renderIn(ctx context.Context, dir string, environment []string) (outputs []output, _ error) {
	room := MaxSize
	for i, command := range s.Renderers {
		name := "render"
		if len(s.Renderers) > 1 {
			name = fmt.Sprint("render ", i+1)
		}
		text, err := s.runRenderer(ctx, command, dir, environment, room)
		if err != nil {
			return nil, fmt.Errorf("--%s %w", name, err)
		}
		outputs, room = append(outputs, output{"<" + name + ">", text}), room-len(text)
	}
	return outputs, nil
}

func (s Sources) runRenderer(ctx context.Context, command, dir string, environment []string, room int) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, s.RenderTimeout,
		fmt.Errorf("it did not end within %s, which --render-timeout sets", s.RenderTimeout))
	defer cancel()
	ctx, stopWith := context.WithCancelCause(ctx)
	defer stopWith(nil)

	stdout, stderr := &boundedBuffer{room: room, overflow: stopWith}, &lastBytes{}
	cmd := strictShell(ctx, command)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = dir, environment, stdout, stderr, time.Second
	cancelWithChildren(cmd)
	err := cmd.Run()
	switch {
	case ctx.Err() != nil:
		err = fmt.Errorf("was stopped: %w", context.Cause(ctx))
	case errors.Is(err, exec.ErrWaitDelay):
		_ = cmd.Cancel() // They may have ended by now.
		err = errors.New("ended before the programs that it started, so its output may not be whole")
	case err != nil:
		err = fmt.Errorf("failed: %w", err)
	default:
		return stdout.text.Bytes(), nil
	}
	// A secret is told by what stands before it, so the text is cut only afterwards.
	complaint := secrets.NewRedactor().Message(strings.TrimSpace(string(*stderr)))
	for line := range strings.Lines(strings.ToValidUTF8(complaint[max(len(complaint)-maxComplaint, 0):], "")) {
		err = fmt.Errorf("%w\n  %s", err, strings.TrimRight(line, "\r\n"))
	}
	return nil, err
}

// strictShell fails with any part of a loop or a pipe, or the clusters that this part leaves out would count as deleted, or as new.
// It prefers Bash, since the sh of Debian and Ubuntu may have no pipefail.
func strictShell(ctx context.Context, command string) *exec.Cmd {
	if bash, err := exec.LookPath("bash"); err == nil {
		return exec.CommandContext(ctx, bash, "--posix", "-o", "pipefail", "-ec", command)
	}
	return exec.CommandContext(ctx, "sh", "-ec", "(set -o pipefail) 2>/dev/null && set -o pipefail; "+command)
}

// boundedBuffer calls overflow once it is written more than it has room for.
type boundedBuffer struct {
	text     bytes.Buffer
	room     int
	overflow func(cause error)
}

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if b.text.Len()+len(p) > b.room {
		b.overflow(errTooLarge)
		return 0, errTooLarge
	}
	return b.text.Write(p)
}

// lastBytes keeps the end of what is written.
type lastBytes []byte

func (b *lastBytes) Write(p []byte) (int, error) {
	*b = append(*b, p...)
	*b = (*b)[max(len(*b)-16*maxComplaint, 0):]
	return len(p), nil
}
