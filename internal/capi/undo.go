package capi

import (
	"fmt"
	"strings"
)

const undoPrefix, forcedSuffix = "undo ", " (forced)"

// UndoCause is the change cause of an undo. It names the revision that is left,
// so it differs from every earlier cause and is always recorded.
func UndoCause(owner string, from, to int64, forced bool) string {
	return undoCause(fmt.Sprintf("%s from revision %d to %d", owner, from, to), forced)
}

// UndoDeletionCause is the change cause of an undo that brings back a revision of a deleted object.
func UndoDeletionCause(object string, to int64, forced bool) string {
	return undoCause(fmt.Sprintf("%s from its deletion to revision %d", object, to), forced)
}

func undoCause(what string, forced bool) string {
	if forced {
		what += forcedSuffix
	}
	return undoPrefix + what
}

// IsForcedUndo reports whether a change cause is that of an undo past a denial.
func IsForcedUndo(cause string) bool {
	return strings.HasPrefix(cause, undoPrefix) && strings.HasSuffix(cause, forcedSuffix)
}
