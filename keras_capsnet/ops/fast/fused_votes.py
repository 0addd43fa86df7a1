"""The votes of matrix capsules, in the form that hands whole passes of routing to the kernel."""

import tensorflow as tf

from keras_capsnet.ops.fast.kernel import op
from keras_capsnet.ops.fast.kernel.poses import PoseKernel
from keras_capsnet.ops.votes import POSE, Moments, Votes
from keras_capsnet.utils.aliases import Tensor


class FusedVotes(Votes):
    """Takes `attend` in the kernel, and so never holds the votes."""

    def attend(self, terms: Tensor | None) -> Moments:
        def by_stock_ops(children: Tensor, w: Tensor, given: Tensor) -> list[Tensor]:
            found = Votes(children, w, self.windows).attend(None if terms is None else given)
            return [tf.concat([found.first, found.second, found.mass], axis=-1)]

        kernel = PoseKernel(op.thread_count(), self.windows)
        no_terms = tf.zeros((tf.shape(self.children)[0], 0))
        operands = [self.children, self.w, no_terms if terms is None else terms]
        shape = (self.children.shape[0], len(self.windows.places), self.parents, 2 * POSE + 1)
        (moments,) = op.differentiable(
            kernel.forward, kernel.backward, by_stock_ops, operands, [shape]
        )
        first, second, mass = tf.split(moments, [POSE, POSE, 1], axis=-1)
        return Moments(mass, first, second, lambda: Votes.attend(self, terms).couplings())
