package livelist

import (
	"errors"
	"net"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

var (
	// ErrNoAddress tells that the app's list is empty, or that its addresses are at their cap.
	ErrNoAddress = errors.New("livelist: the app has no address")
	// ErrTryAnother is what a job returns, or wraps, to say that it has not started and may go to another address.
	ErrTryAnother = errors.New("livelist: the executor has not taken the job")
	// ErrClosed tells that the picker or the registration has been closed.
	ErrClosed = errors.New("livelist: it has been closed")
	// ErrNotDone tells that some scheduler had not let go when a wait ended, so jobs may still come.
	ErrNotDone = errors.New("livelist: jobs may still come")

	errSilent = errors.New("the server has fallen silent")
)

// RefusedError is a refusal for good, after which the library has stopped trying.
type RefusedError struct {
	Message string
	// Replaced tells that another process has taken the address.
	Replaced bool

	isOfToken bool
}

func (e *RefusedError) Error() string { return e.Message }

func isRefusal(err error) bool {
	var refusal *RefusedError
	return errors.As(err, &refusal)
}

// isSilence tells that no answer has come in time, as when the server is frozen.
func isSilence(err error) bool {
	var ofNetwork net.Error
	return errors.Is(err, errSilent) || errors.As(err, &ofNetwork) && ofNetwork.Timeout()
}

// errorOf tells the registry's refusals from a proxy's, which have the same codes and may be gone in a second.
func errorOf(err error, trailer metadata.MD) error {
	reason := trailer.Get("livelist-refusal")
	if len(reason) == 0 {
		return err
	}
	message := status.Convert(err).Message()
	switch status.Code(err) {
	case codes.InvalidArgument, codes.FailedPrecondition:
		return &RefusedError{Message: message, Replaced: reason[0] == "replaced"}
	case codes.Unauthenticated, codes.PermissionDenied:
		return &RefusedError{Message: message, isOfToken: true}
	}
	return err
}

// afterItHasWorked makes the refusal of a token an ordinary failure, since tokens get restored.
func afterItHasWorked(err error) error {
	var refusal *RefusedError
	if errors.As(err, &refusal) && refusal.isOfToken {
		return errors.New(refusal.Message)
	}
	return err
}
