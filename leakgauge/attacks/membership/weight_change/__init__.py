"""Membership from the change that training made to the weights.

Training adds each image's gradient to the weights. So the difference between a model and its base points, a
little, along the gradient of every member. docs/membership.md has the steps.
"""
