"""Decoding of record bytes into points: formats, field selection and rejections.

Rejection reasons are frozen. The text of an `InputError` raised for a record is published on the
rejections topic and included in the output digest that recovery compares. After a rewording, an
upgraded worker would recompute a different digest and end every live cluster id.
"""
