package capi

import (
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ErrOffline is the answer to a read that only a management cluster could give.
var ErrOffline = errors.New("only a management cluster can tell")

// WithoutCauses takes some field errors out of a refusal, which may be nil.
func WithoutCauses(err error, drop func(metav1.StatusCause) bool) error {
	var refusal *apierrors.StatusError
	if !errors.As(err, &refusal) || refusal.ErrStatus.Details == nil || len(refusal.ErrStatus.Details.Causes) == 0 {
		return err
	}
	status := refusal.ErrStatus.DeepCopy()
	status.Details.Causes = slices.DeleteFunc(status.Details.Causes, drop)
	if len(status.Details.Causes) == 0 {
		return nil
	}
	return &apierrors.StatusError{ErrStatus: *status}
}
