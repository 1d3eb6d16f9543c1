"""The folder of `predict`: its cases, the review list, and the reviewers' decisions and corrections.

No other package reads or writes that folder. `writing` fills it, `folder.Worklist` opens it, and `reviews.Reviews`
holds what people did in it, with each case's final masks. None of this needs torch, a model or a server.
"""
