import { closeIcon } from "@jupyterlab/ui-components";
import React from "react";

/** Text in which backticks mark code. */
export function Prose({ text }: { text: string }): React.JSX.Element {
  return (
    <>
      {text.split(/`([^`]+)`/).map((piece, index) => (index % 2 ? <code key={index}>{piece}</code> : piece))}
    </>
  );
}

export function Remarks({ texts }: { texts: string[] }): React.JSX.Element {
  return (
    <>
      {texts.map((text, index) => (
        <p key={index} className="agm-muted">
          <Prose text={text} />
        </p>
      ))}
    </>
  );
}

interface ButtonProps {
  primary?: boolean;
  disabled?: boolean;
  onClick: () => void;
  children: React.ReactNode;
}

export function Button({ primary, ...rest }: ButtonProps): React.JSX.Element {
  return <button type="button" className={primary ? "agm-button agm-primary" : "agm-button"} {...rest} />;
}

export function Dismiss({ onClick }: { onClick: () => void }): React.JSX.Element {
  return (
    <button type="button" className="agm-dismiss" title="Dismiss" aria-label="Dismiss" onClick={onClick}>
      <closeIcon.react tag="span" />
    </button>
  );
}

/** "a, b and c". */
export function series(items: string[]): string {
  return [items.slice(0, -1).join(", "), ...items.slice(-1)].filter(Boolean).join(" and ");
}
