// Showing the JSON schemas of an OpenAPI file, and making examples of them.

import { h } from "../common/dom.js";

/**
 * @typedef {object} Schema
 * @property {string} [$ref]
 * @property {string | string[]} [type]
 * @property {string} [format]
 * @property {string} [description]
 * @property {unknown[]} [enum]
 * @property {unknown} [default]
 * @property {number} [minimum]
 * @property {number} [maximum]
 * @property {Record<string, Schema>} [properties]
 * @property {string[]} [required]
 * @property {Schema} [items]
 * @property {Schema[]} [oneOf]
 * @property {Schema[]} [allOf]
 */

/** Ends the descent into a schema that contains itself. */
const DEPTH_MAX = 6;

/** @param {string} text With `code` in backticks. */
export const prose = (text = "") =>
  text.split("`").map((part, n) => (n % 2 ? h("code", {}, part) : part));

export class Schemas {
  /** @param {Record<string, Schema>} named */
  constructor(named) {
    this.named = named;
  }

  /**
   * The same schema with no reference, no `allOf`, and no `oneOf` that only allows null.
   * @param {Schema} schema
   * @returns {Schema}
   */
  #plain({ $ref, allOf, oneOf, ...own }) {
    if ($ref) return { ...this.#plain(this.named[$ref.replace(/.*\//, "")]), ...own };
    const choices = oneOf?.filter((choice) => choice.type !== "null");
    if (choices?.length === 1) {
      const only = this.#plain(choices[0]);
      const isNullable = choices.length !== oneOf?.length;
      return { ...only, type: [only.type ?? [], isNullable ? "null" : []].flat(), ...own };
    }
    if (!allOf) return { ...own, oneOf };
    const parts = allOf.map((part) => this.#plain(part));
    const properties = Object.assign({}, ...parts.map((part) => part.properties));
    return {
      type: "object",
      properties,
      required: parts.flatMap((part) => part.required ?? []),
      ...own,
    };
  }

  /**
   * @param {Schema} schema
   * @returns {string}
   */
  #kind(schema) {
    const { type, items, oneOf, minimum, maximum, ...rest } = this.#plain(schema);
    if (oneOf) return "one of";
    if (rest.enum) return rest.enum.join(" | ");
    const spell = (/** @type {string} */ name) =>
      name === "array" && items ? `array of ${this.#kind(items)}` : name;
    const range =
      maximum === undefined || minimum === undefined ? "" : `, ${minimum} to ${maximum}`;
    const unless = rest.default === undefined ? "" : `, default ${rest.default}`;
    return [type ?? "any"].flat().map(spell).join(" or ") + range + unless;
  }

  /**
   * One line for a field, which opens if the field has parts.
   * @param {{name: string, schema: Schema, required?: boolean, description?: string}} field
   * @returns {Element}
   */
  field({ name, schema, required, description }, depth = 0) {
    const line = [
      h("code.name", {}, name),
      h("code.type", {}, this.#kind(schema)),
      required && h("span.needed", {}, "required"),
      h("span.dim", {}, prose(description ?? this.#plain(schema).description)),
    ];
    const parts = this.parts(schema, depth + 1);
    return h("li", {}, parts ? h("details", {}, h("summary", {}, line), parts) : line);
  }

  /**
   * A list of an object's fields or of a union's choices, or null if there are none.
   * @param {Schema} schema
   * @returns {Element | null}
   */
  parts(schema, depth = 0) {
    const { items, oneOf, properties = {}, required = [] } = this.#plain(schema);
    if (depth > DEPTH_MAX) return null;
    if (items) return this.parts(items, depth + 1);
    const fields =
      oneOf?.map((schema, n) => ({ name: `${n + 1}.`, schema })) ??
      Object.entries(properties).map(([name, schema]) => ({
        name,
        schema,
        required: required.includes(name),
      }));
    return fields.length
      ? h(
          "ul.fields",
          {},
          fields.map((field) => this.field(field, depth)),
        )
      : null;
  }

  /**
   * The least that a schema asks for.
   * @param {Schema} schema
   * @returns {unknown}
   */
  example(schema, depth = 0) {
    const { type, items, oneOf, properties = {}, required = [], ...rest } = this.#plain(schema);
    if (depth > DEPTH_MAX) return null;
    if (oneOf) return this.example(oneOf[0], depth + 1);
    if (items) return [this.example(items, depth + 1)];
    const blanks = { string: "", number: 0, integer: 0, boolean: false };
    const blank = Object.entries(blanks).find(([name]) => [type].flat().includes(name));
    if (blank) return rest.enum?.[0] ?? blank[1];
    return Object.fromEntries(
      required.map((name) => [name, this.example(properties[name], depth + 1)]),
    );
  }
}
