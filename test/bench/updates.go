package bench

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
)

// updates times whole writes through the API server, with our webhook configurations and without.
func (b *bench) updates(ctx context.Context) (err error) {
	const calls = 20
	revised, untouched := timed.pool("batch"), timed.pool("edge")
	if err := errors.Join(b.fillHistory(ctx, revised), b.fillHistory(ctx, untouched)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.setInstalled(ctx, true)) }()

	// Scaling would move the generation of the pool that is only annotated.
	works := []work{b.patching(timed, "edge", "", annotate), b.patching(timed, "batch", "", scale), b.patching(timed, "batch", "", inPlace)}
	comparisons := make([]comparison, len(works))
	for round := range b.Rounds {
		samples := map[bool][]sample{true: make([]sample, len(works)), false: make([]sample, len(works))}
		// Each side goes first in half of the rounds.
		for _, installed := range []bool{round%2 == 0, round%2 != 0} {
			if err := b.setInstalled(ctx, installed); err != nil {
				return err
			}
			for i, w := range works {
				if err := errors.Join(new(sample).take(ctx, 2, w), samples[installed][i].take(ctx, calls, w)); err != nil {
					return err
				}
			}
		}
		for i := range works {
			comparisons[i].add(samples[true][i], samples[false][i])
		}
		b.progress.reach(round+1, b.Rounds)
	}
	const beside = "The same, without our webhook configurations"
	b.report.Rows = append(b.report.Rows,
		comparisons[2].row("A whole update that adds a revision", beside, .5, 1.25),
		comparisons[0].row("A whole update of an annotation", beside, .5, 0),
		comparisons[1].row("A whole update of `replicas`", beside, .5, 0))
	return b.costOfHistory(ctx, len(untouched.GetAnnotations()[history.Annotation]))
}

// costOfHistory times what the annotation alone adds to Cluster API's handling of a write.
func (b *bench) costOfHistory(ctx context.Context, size int) error {
	if err := b.setInstalled(ctx, false); err != nil {
		return err
	}
	if err := b.Client.Patch(ctx, timed.pool("batch"),
		mergePatch([]byte(`{"metadata":{"annotations":{"`+history.Annotation+`":null}}}`))); err != nil {
		return err
	}
	c, err := compare(ctx, b.Rounds, 10, b.patching(timed, "edge", "", annotate), b.patching(timed, "batch", "", annotate))
	if err != nil {
		return err
	}
	row := c.row("", "", .5, 0)
	b.report.note("A history of 20 revisions is %.1f KiB. With no webhook of ours, it makes an update take %.2f× as long (%s against %s).",
		float64(size)/1024, row.Ratio, row.Ours, row.Theirs)
	return nil
}

// setInstalled applies or removes our webhook configurations, and waits until the API server has followed.
func (b *bench) setInstalled(ctx context.Context, installed bool) error {
	if installed {
		if err := b.InstallConfig(ctx, "webhook", b.Server.Webhook); err != nil {
			return err
		}
	} else if err := errors.Join(
		client.IgnoreNotFound(b.Client.Delete(ctx, &admissionv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "capiguard"}})),
		client.IgnoreNotFound(b.Client.Delete(ctx, &admissionv1.ValidatingWebhookConfiguration{
			ObjectMeta: metav1.ObjectMeta{Name: "capiguard"},
		})),
	); err != nil {
		return err
	}
	// History puts back its annotation, and preflight warns of a kind that does not exist.
	canary := []byte(`{"metadata":{"annotations":{"` + history.RevisionAnnotation +
		`":"canary"}},"spec":{"template":{"spec":{"infrastructureRef":{"kind":"NoSuchMachineTemplate"}}}}}`)
	return until(ctx, "the API server has loaded the webhook configurations", 10*time.Millisecond, func(ctx context.Context) (bool, error) {
		r, err := send(ctx, b.admin, http.MethodPatch, b.url(timed, poolKind)+"/shop-workers?dryRun=All", canary)
		return r.status == http.StatusOK && installed != bytes.Contains(r.body, []byte("canary")) && installed == (r.warnings != ""), err
	})
}
